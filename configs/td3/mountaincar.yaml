# TD3 on MountainCarContinuous-v0, with time-correlated noise.
# Only the flag gives a reward, and uncorrelated noise almost never gets the car there.
algorithm: td3
run: {steps: 40000, log_every: 500, eval_every: 5000, checkpoint_every: 10000}
env: {id: MountainCarContinuous-v0}
model: {widths: [64, 64], normalise: true}
train: {random_steps: 1000, n_step: 3}
noise: {name: ou, sigma: 0.5, dt: 0.1}
eval: {episodes: 5}
