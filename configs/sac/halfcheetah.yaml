# Needs the mujoco extra. Raise run.steps to 1000000 for the length that papers report.
run: {steps: 100000, log_every: 1000, eval_every: 10000, checkpoint_every: 20000}
env: {id: HalfCheetah-v5}
model: {normalise: true}
train: {warm_up: 5000}
eval: {episodes: 5, gif: false}
