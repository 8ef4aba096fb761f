# Faces at 256 px, with both regularisers and style mixing. It needs a GPU and days.
# Give data.path: a folder or zip of pictures.
run: {steps: 1_500_000, precision: mixed, log_every: 200, eval_every: 10_000, checkpoint_every: 5000}
data: {path: data/ffhq, size: 256, channels: 3}
model:
  latent_size: 512
  channel_base: 16384
  channel_max: 512
  conditional: false
generator: {mapping_layers: 8}
train:
  batch_size: 16
  generator_learning_rate: 0.0025
  discriminator_learning_rate: 0.0025
  mixing: 0.9
  ema_half_life: 20_000
  ema_ramp: null
regularisers: {r1: {weight: 1}, path_length: {weight: 2}}
eval: {grid: 36, samples: 2000}
