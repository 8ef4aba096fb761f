run:
  engine: nnabla
  device: auto
  dir: /runs/agent
  steps: 6
  seed: 0
  log_every: 3
  eval_every: 100
  checkpoint_every: 100
  keep_checkpoints: 3
  max_skipped: 20
  init_from: null
algorithm: sac
env:
  id: Pendulum-v1
  kwargs: {}
  time_limit: 4
  count: 1
  processes: false
model:
  hidden:
  - 4
  critic_hidden: null
  normalise: true
train:
  batch_size: 4
  actor_rate: 0.001
  critic_rate: 0.001
  gamma: 0.99
  tau: 0.005
  n_step: 1
  buffer_size: 10000
  warm_up: 3
  updates: 1
  update_every: 1
noise:
  kind: auto
  sigma: 0.1
  theta: 0.15
  dt: 0.01
td3:
  delay: 2
  target_noise: 0.2
  noise_clip: 0.5
sac:
  temperature: 1.0
  learn_temperature: true
  target_entropy: null
sac_v:
  reward_scale: 5.0
  policy_penalty: 0.001
eval:
  episodes: 2
  seed: 0
  max_steps: 10000
  gif: false
