run:
  engine: nnabla
  device: auto
  dir: /runs/diffusion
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
  points: null
model:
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
  cosines_first: true
  frequency_shift: 0
  conditional: true
  pretrained: null
process:
  objective: ddpm
  timesteps: 1000
  schedule: cosine
  betas: null
  prediction: v
  variance: small
  vlb_weight: 0.001
  path: generation
  weighting: falling
  paired: false
  sigma: 1.0
  anneal: true
train:
  batch_size: 4
  learning_rate: 0.02
  warm_up: 5
  clip_norm: 1.0
  clip_value: null
  label_dropout: 0.1
  flip: true
  ema_half_life: 500000.0
  ema_ramp: 0.05
eval:
  features: null
  feature_size: 224
  samples: 4
  grid: 100
  sampler: null
  steps: 2
  likelihood: 0
