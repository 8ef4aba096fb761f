# A model of your own pictures, in the time that you give. It downloads a ResNet-18, of 47 MB.
extends: diffusion/latent
auto: true
# A timed run evaluates and saves by the clock.
run: {minutes: 10, eval_every: 1000000, checkpoint_every: 1000000}
latent: {perceptual_weight: 0.5}
