run:
  engine: nnabla
  device: auto
  dir: /runs/gan-variants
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
  init_from: null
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
  - coat
  limit: 32
  synthetic: 0
  split: null
  labels: null
  image_column: null
  value_range: null
  legacy_reading: false
model:
  latent_size: 4
  channel_base: 32
  channel_max: 4
  generator_widths: null
  discriminator_widths: null
  conditional: true
generator:
  name: stylegan2
  mapping_layers: 1
  w_size: null
  clamp: 256.0
  normalise_jointly: false
discriminator:
  name: stylegan2
  stddev_group: 4
  residual: true
  clamp: null
  label_layers: 1
train:
  batch_size: 4
  accumulate: 2
  recompute: false
  mirror: false
  ema_half_life: 10000.0
  ema_ramp: 0.0
  loss: relativistic
  optimizer:
    name: rmsprop
    decay: 0.9
    eps: 1.0e-08
  generator_learning_rate: 0.006
  discriminator_learning_rate: 0.006
  cool_down: 0.5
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
    weight: 0.0
    every: null
    anchor_share: 0.25
  ewc:
    name: ewc
    weight: 0.0
    every: null
    fisher_examples: 500
  r2:
    name: r2
    weight: 0.5
    every: 2
  variety:
    name: variety
    weight: 1.0
    every: null
growth:
  start_size: null
  stable_images: 8000
  fade_images: 8000
augment:
  mode: fixed
  p: 0.5
  transforms:
  - flip
  - colour
  target: 0.6
  reaction_images: 20000.0
  max_p: 0.8
adapt:
  frozen_sizes: 0
eval:
  features: null
  feature_size: 224
  samples: 8
  grid: 4
