# Faces at 256 px by StyleGAN2-ADA's baseline recipe, which has no augmentation (Karras et al. 2020).
# It needs a GPU and days. Give data.path: a folder or zip of pictures. See docs/departures.md.
run: {steps: 390_625, precision: mixed, log_every: 200, eval_every: 2500, checkpoint_every: 1250}
data: {path: data/ffhq, size: 256, channels: 3}
model:
  latent_size: 512
  channel_base: 16384
  channel_max: 512
  conditional: false
generator: {mapping_layers: 8, clamp: 256}
discriminator: {stddev_group: 8, clamp: 256}
train:
  batch_size: 64
  accumulate: 4
  mirror: true
  generator_learning_rate: 0.0025
  discriminator_learning_rate: 0.0025
  mixing: 0.9
  lazy_steps_update: all
  optimizer: {eps_after_correction: true}
  ema_half_life: 20_000
  ema_ramp: 0
regularisers: {r1: {weight: 1}, path_length: {weight: 2, detach_mean: false}}
eval: {grid: 36, samples: 2000}
