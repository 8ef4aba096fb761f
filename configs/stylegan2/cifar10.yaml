# Class-conditional CIFAR-10 at the size of Karras et al. 2020. It needs a GPU and days.
# Give data.path: a folder or zip with one sub-folder for each class.
run: {steps: 400_000, precision: mixed, log_every: 200, eval_every: 5000, checkpoint_every: 5000}
data: {path: data/cifar10, size: 32, channels: 3}
model: {latent_size: 512, channel_base: 16384, channel_max: 512}
generator: {mapping_layers: 2}
discriminator: {stddev_group: 32}
train:
  batch_size: 64
  generator_learning_rate: 0.0025
  discriminator_learning_rate: 0.0025
  mixing: 0
  ema_half_life: 500_000
  ema_ramp: 0.05
regularisers: {r1: {weight: 0.01}, path_length: {weight: 0}}
eval: {samples: 4000}
