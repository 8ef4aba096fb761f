# Adaptive augmentation on 500 of the bundled images. Bags are left out, for stylegan2/bags-* to learn.
# The discriminator is wider and freer than the default one, which is too weak to overfit.
extends: stylegan2/fashion
run: {steps: 8000, log_every: 100}
data:
  classes: [t-shirt, trouser, pullover, dress, coat, sandal, shirt, sneaker, ankle boot]
  limit: 500
model: {discriminator_widths: [192, 64, 32, 16]}
regularisers: {r1: {weight: 0.05}, variety: {weight: 0}}
augment: {mode: adaptive}
