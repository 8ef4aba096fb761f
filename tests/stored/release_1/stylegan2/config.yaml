run:
  engine: nnabla
  device: auto
  dir: /runs/stylegan2
  steps: 6
  seed: 0
  log_every: 3
  eval_every: 100
  checkpoint_every: 100
  keep_checkpoints: 3
  max_skipped: 20
  init_from: null
data:
  path: null
  size: 8
  channels: 1
  fit: crop
  skip_unreadable: false
  classes: []
  limit: 32
  synthetic: 0
model:
  latent_size: 4
  mapping_layers: 1
  channel_base: 64
  channel_max: 3
  generator_widths: null
  discriminator_widths: null
  conditional: true
  stddev_group: 4
train:
  batch_size: 4
  generator_rate: 0.006
  discriminator_rate: 0.006
  beta1: 0.0
  beta2: 0.99
  mirror: false
  mixing: 0.9
  r1_gamma: 0.5
  r1_every: 16
  path_length_weight: 2.0
  path_length_every: 4
  ema_half_life: 10000.0
  ema_ramp: 0.05
augment:
  mode: adaptive
  p: 0.0
  transforms:
  - flip
  - rotation
  - translation
  - scaling
  - colour
  target: 0.6
  reaction_images: 20000.0
  max_p: 0.8
adapt:
  frozen_sizes: 0
  cdc_weight: 0.0
  anchor_share: 0.25
  ewc_weight: 0.0
  fisher_examples: 500
eval:
  features: null
  feature_size: 224
  grid: 4
  images: 16
