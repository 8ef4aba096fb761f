# Six layers and their skips, for small images on 2 cores. These are also the defaults.
# What stands under `search` or `retrain` is for that command alone.
data: {size: 28}
search:
  run: {steps: 3000}
  model: {space: {name: macro, layers: 6}, channels: 16}
retrain:
  run: {steps: 4000}
  model: {channels: 24}
  train: {cutout: 6, drop_path: 0.1, auxiliary_weight: 0.4}
