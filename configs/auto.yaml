# An agent for a new environment: a narrow, quick recipe, and choices made from its spaces.
auto: true
algorithm: {name: sac, delay: 2, temperature: 0.2}
# A timed run evaluates and saves by the clock.
run: {minutes: 2, log_every: 500, eval_every: 1000000, checkpoint_every: 1000000}
model: {widths: [64, 64], critic_widths: [128, 128], normalise: true}
train:
  batch_size: 128
  actor_learning_rate: 0.002
  critic_learning_rate: 0.002
  learning_rate_fall: 0.9
  tau: 0.02
  random_steps: 1000
