# A model of your own pictures, in the time that you give. It downloads up to 143 MB.
extends: diffusion/latent
auto: true
# A timed run evaluates and saves by the clock.
run: {minutes: 10, precision: mixed, eval_every: null, checkpoint_every: null}
latent: {moment_weight: 0.5, batch_share: 0.015625}
train: {batch_size: 512, learning_rate: 0.005, optimizer: {momentum: 0.9}}
