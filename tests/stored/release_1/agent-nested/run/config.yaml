run:
  engine: nnabla
  device: auto
  dir: /tmp/runs/released
  steps: 12
  seed: 0
  log_every: 10
  eval_every: 150
  checkpoint_every: 150
  keep_checkpoints: 3
  max_skipped: 20
  init_from: null
  precision: float32
  devices: 1
  processes: null
  rank: null
  coordinator: null
  save_program: null
algorithm: td3
env:
  id: tests.rl_agents.toys:Shaped-v0
  kwargs:
    observation: nested
  time_limit: 5
  count: 2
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
  n_step: 2
  buffer_size: 16
  warm_up: 5
  updates: 1
  update_every: 1
noise:
  kind: ou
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
  episodes: 1
  seed: 0
  max_steps: 10000
  gif: false
