run:
  engine: nnabla
  device: auto
  dir: /runs/agent-auto
  steps: 4
  minutes: 0.005
  plan:
  - - 0.005
    - 0
    - 0.0
    - null
  - - 0.005
    - 2
    - 0.0
    - 12
  - - 0.005
    - 3
    - 0.1
    - 4
  seed: 0
  log_every: 500
  eval_every: 1000000
  checkpoint_every: 1000000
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
algorithm:
  name: sac
  temperature: 0.2
  learn_temperature: true
  target_entropy: null
  delay: 2
auto: true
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
  critic_widths:
  - 4
  normalise: true
  encoder: flat
train:
  batch_size: 4
  optimizer:
    name: adam
    beta1: 0.9
    beta2: 0.999
    eps: 1.0e-08
  actor_learning_rate: 0.002
  critic_learning_rate: 0.002
  learning_rate_fall: 0.9
  gamma: 0.99
  tau: 0.02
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
