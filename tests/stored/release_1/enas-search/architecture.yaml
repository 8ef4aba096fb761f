space: macro
layers:
- {operation: conv_5x5, skips: []}
- {operation: conv_5x5, skips: [0]}
- {operation: max_pool_3x3, skips: [0, 1]}
search:
  step: 6
  shared_weight_accuracy: 0.1034
