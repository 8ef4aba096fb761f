run:
  engine: nnabla
  device: auto
  dir: /runs/gan-fine-tuned
  steps: 6
  minutes: null
  plan: []
  seed: 0
  log_every: 3
  eval_every: 10
  checkpoint_every: 10
  checkpoint_minutes: 10.0
  keep_checkpoints: 3
  max_skipped: 20
  init_from: /runs/gan
  precision: float32
  deterministic: false
  devices: 1
  processes: null
  rank: null
  coordinator: null
  save_program: null
auto: false
data:
  path: null
  size: 8
  channels: 1
  fit: crop
  skip_unreadable: false
  classes:
  - bag
  - dress
  limit: 16
  synthetic: 0
  split: null
  labels: null
  image_column: null
  value_range: null
  legacy_reading: false
model:
  latent_size: 4
  channel_base: 64
  channel_max: 8
  generator_widths:
  - 4
  - 4
  discriminator_widths:
  - 4
  - 4
  conditional: true
generator:
  name: stylegan2
  mapping_layers: 1
  w_size: null
  clamp: null
  normalise_jointly: false
discriminator:
  name: stylegan2
  stddev_group: 4
  residual: true
  clamp: null
  label_layers: null
train:
  batch_size: 4
  accumulate: 1
  recompute: false
  mirror: false
  ema_half_life: 10000.0
  ema_ramp: 0.05
  loss: logistic
  optimizer:
    name: adam
    beta1: 0.0
    beta2: 0.99
    eps: 1.0e-08
  generator_learning_rate: 0.006
  discriminator_learning_rate: 0.006
  cool_down: 0.0
  mixing: 0.9
regularisers:
  r1:
    name: r1
    weight: 0.5
    every: 16
  path_length:
    name: path_length
    weight: 2.0
    every: 4
  cdc:
    name: cdc
    weight: 10.0
    every: null
    anchor_share: 0.25
  ewc:
    name: ewc
    weight: 1.0
    every: null
    fisher_examples: 4
growth:
  start_size: null
  stable_images: 8000
  fade_images: 8000
augment:
  mode: 'off'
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
  frozen_sizes: 1
eval:
  features: null
  feature_size: 224
  samples: 8
  grid: 4
