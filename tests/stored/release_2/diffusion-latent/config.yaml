run:
  engine: nnabla
  device: auto
  dir: /runs/diffusion-latent
  steps: 6
  minutes: null
  plan: []
  seed: 0
  log_every: 3
  eval_every: 1000
  checkpoint_every: 500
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
  points: null
model:
  network: dense
  conditional: false
  pretrained: null
  cosines_first: true
  frequency_shift: 0
  width: 8
  layers: 1
  dropout: 0.0
process:
  objective: flow
  prediction: x0
  logit_mean: -0.8
  logit_std: 1.0
latent:
  name: pca
  codes: 4
  widths:
  - 4
  - 4
  noise: 0.25
  pixel_weight: 1.0
  moment_weight: 0.0
  perceptual_weight: 0.0
  perceptual: timm/resnet18.a1_in1k
  batch_share: 0.5
train:
  ema_half_life: 500000.0
  ema_ramp: 0.01
  batch_size: 4
  accumulate: 1
  recompute: false
  mirror: false
  optimizer:
    name: muon
    beta1: 0.9
    beta2: 0.999
    eps: 1.0e-08
    momentum: 0.95
    iterations: 4
    block_rows: 64
    weight_decay: 0.0
  learning_rate: 0.004
  warm_up: 20
  cool_down: 0.7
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
