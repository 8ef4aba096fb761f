run:
  engine: nnabla
  device: auto
  dir: /runs/agent-ddpg
  steps: 12
  minutes: null
  plan: []
  seed: 0
  log_every: 3
  eval_every: 150
  checkpoint_every: 150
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
algorithm: ddpg
auto: false
env:
  id: Pendulum-v1
  kwargs: {}
  time_limit: 5
  wrappers: []
  frames: 1
  count: 1
  processes: false
  real_time: false
model:
  widths:
  - 4
  critic_widths: null
  normalise: false
  encoder: flat
train:
  batch_size: 4
  optimizer:
    name: adam
    beta1: 0.9
    beta2: 0.999
    eps: 1.0e-08
  actor_learning_rate: 0.001
  critic_learning_rate: 0.001
  learning_rate_fall: 0.0
  gamma: 0.99
  tau: 0.005
  n_step: 1
  buffer_size: 32
  random_steps: 4
  updates: 1
  update_every: 1
  stop_at_return: null
noise: auto
her:
  strategy: none
  share: 0.8
demonstrations:
  path: null
  share: 0.5
  offline: false
watch:
  episodes: 20
  info: null
eval:
  episodes: 1
  seed: 0
  max_steps: 10000
  gif: false
  instance: auto
