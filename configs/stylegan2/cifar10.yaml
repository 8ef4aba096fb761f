# Class-conditional CIFAR-10 by StyleGAN2-ADA's recipe (Karras et al. 2020). It needs a GPU and days.
# Give data.path: a folder or zip with one sub-folder for each class. See docs/departures.md.
run: {steps: 1_562_500, precision: mixed, log_every: 200, eval_every: 5000, checkpoint_every: 5000}
data: {path: data/cifar10, size: 32, channels: 3}
model: {latent_size: 512, channel_base: 32768, channel_max: 512}
generator: {mapping_layers: 2, clamp: 256}
discriminator: {stddev_group: 32, residual: false, clamp: 256, label_layers: 8}
train:
  batch_size: 64
  generator_learning_rate: 0.0025
  discriminator_learning_rate: 0.0025
  mixing: 0
  lazy_steps_update: all
  optimizer: {eps_after_correction: true}
  ema_half_life: 500_000
  ema_ramp: 0.05
regularisers: {r1: {weight: 0.01}, path_length: {weight: 0}}
augment:
  mode: adaptive
  transforms: [flip, rotation, translation, scaling, tilt, subpixel, colour]
  resampling: wavelet
  controller: sign
  reaction_images: 500_000
  max_p: 1
eval: {samples: 4000}
