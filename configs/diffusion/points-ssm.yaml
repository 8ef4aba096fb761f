# Sliced score matching on a ring of eight Gaussians.
extends: points.yaml
run: {steps: 8000, eval_every: 8000}
process: {name: ssm}
# This loss is the noisiest, and the noise shows as unequal modes.
train: {batch_size: 512, learning_rate: 0.001, ema_ramp: 0.15}
