# The CIFAR-10 model of Ho et al. (2020), for a GPU. Add data.path=YOUR_CIFAR10.
# docs/departures.md lists what differs.
run: {steps: 800000, precision: mixed, log_every: 100, eval_every: 10000, checkpoint_every: 10000}
data: {size: 32, channels: 3}
model:
  widths: [128, 256, 256, 256]
  blocks: 2
  attention: [1]
  groups: 32
  norm_eps: 1.0e-6
  dropout: 0.1
  down_padding: 0
  cosines_first: false
  frequency_shift: 1
  conditional: false
process: {schedule: linear, prediction: epsilon, variance: large}
train:
  batch_size: 128
  learning_rate: 0.0002
  warm_up: 5000
  mirror: true
  ema_half_life: 887184  # a decay of 0.9999, from the first step
  ema_ramp: 0
eval: {samples: 1000}
