run:
  engine: nnabla
  device: auto
  dir: /runs/diffusion-dsm
  steps: 6
  minutes: null
  plan: []
  seed: 0
  log_every: 3
  eval_every: 4000
  checkpoint_every: 4000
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
  size: 32
  channels: null
  fit: crop
  skip_unreadable: false
  classes: []
  limit: null
  synthetic: 0
  split: null
  labels: null
  image_column: null
  value_range: null
  legacy_reading: false
  points: eight_gaussians
model:
  network: mlp
  conditional: false
  pretrained: null
  cosines_first: true
  frequency_shift: 0
  widths:
  - 8
  dropout: 0.0
process: dsm
latent: none
train:
  ema_half_life: 500000.0
  ema_ramp: 0.05
  batch_size: 8
  accumulate: 1
  recompute: false
  mirror: false
  optimizer:
    name: adam
    beta1: 0.9
    beta2: 0.999
    eps: 1.0e-08
  learning_rate: 0.003
  warm_up: 100
  cool_down: 0.0
  clip_norm: 1.0
  clip_value: null
  label_dropout: 0.1
eval:
  features: null
  feature_size: 224
  samples: 16
  grid: 100
  sampler: auto
  steps: 2
  likelihood: 1000
