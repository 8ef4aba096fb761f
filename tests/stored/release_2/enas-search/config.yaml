run:
  engine: nnabla
  device: auto
  dir: /runs/enas-search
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
model:
  channels: 2
  cells: 3
  stem_stride: 1
  space:
    name: micro
    nodes: 1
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
  cutout: 0
  uniform_steps: 0
controller:
  name: lstm
  multiply_add_penalty: 0.0
  width: 4
  temperature: 5.0
  logit_bound: 2.5
  learning_rate: 0.0035
  entropy_weight: 0.0001
  baseline_decay: 0.9
  skip_rate: 0.4
  skip_weight: 0.1
  batch_size: 2
  updates: 2
  every: 2
eval:
  candidates: 2
  images: 1000
