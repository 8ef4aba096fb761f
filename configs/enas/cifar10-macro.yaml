# CIFAR-10 with the settings of Pham et al. 2018 and their released scripts. It needs a GPU.
# Give data.path and split.test_path: folders or zips with one sub-folder for each class.
# 45,000 training images make an epoch of 352 iterations. Five cosines, from 10 epochs, make 310.
run: {steps: 109_120, precision: mixed, log_every: 352, eval_every: 3520, checkpoint_every: 3520}
data: {path: data/cifar10/train, size: 32, channels: 3}
split: {test_path: data/cifar10/test}
model: {stem_stride: 1}
train:
  batch_size: 128
  learning_rate: 0.05
  final_rate: 0.0005
  schedule_steps: 3520
  warm_restarts: true
  weight_decay: 2.5e-4
  shift: 4
search:
  model: {space: {name: macro, layers: 12}, channels: 36}
  controller:
    learning_rate: 0.001
    logit_bound: 1.5
    skip_weight: 0.8
    batch_size: 20
    updates: 50
    every: 352
  eval: {images: 5000}
retrain:
  model: {channels: 96}
  train: {cutout: 0, drop_path: 0, auxiliary_weight: 0}
