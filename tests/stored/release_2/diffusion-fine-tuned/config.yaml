run:
  engine: nnabla
  device: auto
  dir: /runs/diffusion-fine-tuned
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
  init_from: /runs/diffusion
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
  network: unet
  conditional: true
  pretrained: null
  cosines_first: true
  frequency_shift: 0
  widths:
  - 4
  blocks: 1
  attention: []
  middle_attention: false
  head_size: null
  groups: 2
  norm_eps: 1.0e-05
  dropout: 0.0
  down_padding: 1
process:
  objective: ddpm
  timesteps: 1000
  schedule: cosine
  betas: null
  prediction: epsilon
  variance: learned
  vlb_weight: 0.001
latent: none
train:
  ema_half_life: 500000.0
  ema_ramp: 0.05
  batch_size: 4
  accumulate: 1
  recompute: false
  mirror: false
  optimizer:
    name: adam
    beta1: 0.9
    beta2: 0.999
    eps: 1.0e-08
  learning_rate: 0.002
  warm_up: 5
  cool_down: 0.0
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
