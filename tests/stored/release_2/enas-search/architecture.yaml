space: micro
normal:
  nodes:
  - [{input: 1, operation: max_pool_3x3}, {input: 0, operation: max_pool_3x3}]
reduction:
  nodes:
  - [{input: 0, operation: avg_pool_3x3}, {input: 1, operation: max_pool_3x3}]
search:
  step: 6
  shared_weight_accuracy: 0.3333
