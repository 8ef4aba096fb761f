# Adaptive augmentation on 500 of the bundled images. Bags are left out, for stylegan2/bags-* to learn.
extends: stylegan2/fashion
data:
  classes: [t-shirt, trouser, pullover, dress, coat, sandal, shirt, sneaker, ankle boot]
  limit: 500
augment: {mode: adaptive}
