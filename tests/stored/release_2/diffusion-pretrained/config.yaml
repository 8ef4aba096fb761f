run:
  engine: nnabla
  device: auto
  dir: /runs/diffusion-pretrained
  steps: 6
  minutes: null
  plan: []
  seed: 0
  log_every: 3
  eval_every: 100
  checkpoint_every: 100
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
  size:
  - 4
  - 8
  channels: 3
  fit: crop
  skip_unreadable: false
  classes:
  - bag
  - coat
  - dress
  limit: 16
  synthetic: 0
  split: null
  labels: null
  image_column: null
  value_range: null
  legacy_reading: false
  points: null
model:
  network: unet
  conditional: true
  pretrained: /runs/small
  cosines_first: true
  frequency_shift: 0
  widths:
  - 4
  - 8
  blocks: 1
  attention:
  - 1
  middle_attention: true
  head_size: 4
  groups: 2
  norm_eps: 1.0e-05
  dropout: 0.0
  down_padding: 1
process:
  objective: ddpm
  timesteps: 100
  schedule: scaled_linear
  betas:
  - 0.001
  - 0.1
  prediction: v
  variance: small
  vlb_weight: 0.001
latent: none
train:
  ema_half_life: 500000.0
  ema_ramp: 0.01
  batch_size: 4
  accumulate: 1
  recompute: false
  mirror: false
  optimizer:
    name: momentum
    momentum: 0.9
  learning_rate: 0.0001
  warm_up: 10
  cool_down: 0.5
  clip_norm: 1.0
  clip_value: null
  label_dropout: 0.1
eval:
  features: null
  feature_size: 224
  samples: 4
  grid: 4
  sampler: auto
  steps: 2
  likelihood: 0
