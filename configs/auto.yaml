# An agent for a new environment: a narrow, quick recipe, and choices made from its spaces.
auto: true
algorithm: tqc_single
# It evaluates and saves by the clock, or at each tenth of run.steps.
run: {minutes: 2, log_every: 500, eval_every: null, checkpoint_every: null}
model: {widths: [64, 64], critic_widths: [128, 128], normalise: true}
train:
  batch_size: 128
  actor_learning_rate: 0.002
  critic_learning_rate: 0.002
  learning_rate_fall: 0.9
  tau: 0.02
  normalise_rewards: true
  random_steps: 1000
