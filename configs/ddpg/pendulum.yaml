# DDPG on Pendulum-v1.
algorithm: ddpg
run: {steps: 20000, eval_every: 4000}
model: {widths: [64, 64]}
train: {gamma: 0.98, random_steps: 1000}
