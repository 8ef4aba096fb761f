# SAC on HalfCheetah-v5. Needs the mujoco extra. Papers report run.steps=1000000.
run: {steps: 100000, log_every: 1000, eval_every: 10000, checkpoint_every: 20000}
env: {id: HalfCheetah-v5}
model: {normalise: true}
train: {random_steps: 5000}
eval: {episodes: 5, gif: false}
