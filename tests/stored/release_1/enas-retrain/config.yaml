run:
  engine: nnabla
  device: auto
  dir: /runs/enas-retrain
  steps: 6
  seed: 0
  log_every: 3
  eval_every: 100
  checkpoint_every: 100
  keep_checkpoints: 3
  max_skipped: 20
  init_from: null
  precision: float32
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
  classes: []
  limit: 300
  synthetic: 0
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
  learning_rate: 0.1
  final_rate: 0.0005
  schedule_steps: 20
  warm_restarts: false
  momentum: 0.9
  weight_decay: 0.0003
  clip_norm: 5.0
  mirror: true
  shift: 0
  cutout: 2
  drop_path: 0.1
  auxiliary_weight: 0.0
baseline:
  count: 0
