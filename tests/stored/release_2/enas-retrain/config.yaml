run:
  engine: nnabla
  device: auto
  dir: /runs/enas-retrain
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
data:
  path: null
  size: 8
  channels: 1
  fit: crop
  skip_unreadable: false
  classes:
  - bag
  - coat
  limit: 120
  synthetic: 0
  split: null
  labels: null
  image_column: null
  value_range: null
  legacy_reading: false
split:
  validation: 0.1
  test: 0.1
  test_path: null
architecture: /runs/enas-search/architecture.yaml
model:
  channels: 2
  cells: 3
  stem_stride: 1
train:
  batch_size: 8
  optimizer:
    name: momentum
    momentum: 0.9
  learning_rate: 0.1
  final_rate: 0.0005
  schedule_steps: 20
  warm_restarts: false
  weight_decay: 0.0003
  clip_norm: 5.0
  mirror: true
  shift: 0
  cutout: 2
  drop_path: 0.1
  auxiliary_weight: 0.4
baseline:
  count: 0
