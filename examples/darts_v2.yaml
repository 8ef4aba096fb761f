# The second-order cell of DARTS (Liu et al. 2019).
# python -m enas retrain enas/cifar10-micro architecture=examples/darts_v2.yaml
space: micro
normal:
  nodes:
  - [{input: 0, operation: sep_conv_3x3}, {input: 1, operation: sep_conv_3x3}]
  - [{input: 0, operation: sep_conv_3x3}, {input: 1, operation: sep_conv_3x3}]
  - [{input: 1, operation: sep_conv_3x3}, {input: 0, operation: skip_connect}]
  - [{input: 0, operation: skip_connect}, {input: 2, operation: dil_conv_3x3}]
  concat: [2, 3, 4, 5]
reduction:
  nodes:
  - [{input: 0, operation: max_pool_3x3}, {input: 1, operation: max_pool_3x3}]
  - [{input: 2, operation: skip_connect}, {input: 1, operation: max_pool_3x3}]
  - [{input: 0, operation: max_pool_3x3}, {input: 2, operation: skip_connect}]
  - [{input: 2, operation: skip_connect}, {input: 1, operation: max_pool_3x3}]
  concat: [2, 3, 4, 5]
