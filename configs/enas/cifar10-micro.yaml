# The paper's cell search on CIFAR-10: 150 epochs to search and 630 to retrain. It needs a GPU.
extends: enas/cifar10-macro
search:
  run: {steps: 52_800}
  model: {space: {name: micro, nodes: 5}, cells: 8, channels: 20}
  train: {uniform_steps: 0}
  controller: {learning_rate: 0.0035, logit_bound: 1.1, batch_size: 10, updates: 30}
retrain:
  run: {steps: 221_760}
  model: {cells: 20, channels: 36}
  train: {cutout: 16, drop_path: 0.2, auxiliary_weight: 0.4, weight_decay: 2e-4}
