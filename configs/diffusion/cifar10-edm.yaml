# The CIFAR-10 recipe of Karras et al. (2022), for GPUs, on our U-Net. Add data.path=YOUR_CIFAR10.
# docs/departures.md lists what differs.
run: {steps: 390625, precision: mixed, log_every: 100, eval_every: 5000, checkpoint_every: 5000}
data: {size: 32, channels: 3}
model:
  widths: [256, 256, 256]
  blocks: 4
  attention: [1]
  groups: 32
  norm_eps: 1.0e-6
  dropout: 0.13
  cosines_first: false
  frequency_shift: 1
  conditional: true
process: edm
train:
  batch_size: 512
  # Their loss is a sum over an image's 3,072 values, and ours a mean. To Adam, that scales eps.
  optimizer: {eps: 3.255e-12, eps_after_correction: true}
  learning_rate: 0.001
  warm_up: 19531
  clip_norm: null
  label_dropout: 0
  ema_half_life: 500000
  ema_ramp: 0.05
eval: {samples: 1000}
