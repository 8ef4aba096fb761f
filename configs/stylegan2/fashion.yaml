# Clothes from the bundled Fashion-MNIST images, in minutes on 2 cores. But for `variety`, these are the defaults.
# The networks are narrow, which lets them take a higher learning rate than the paper's 0.0025.
run: {steps: 4000, eval_every: 1000, checkpoint_every: 1000}
data: {size: 32}
model: {latent_size: 64, channel_max: 48}
generator: {mapping_layers: 2}
train:
  batch_size: 16
  generator_learning_rate: 0.006
  discriminator_learning_rate: 0.006
  mixing: 0.9
regularisers:
  r1: {weight: 0.5}
  variety: {weight: 10}  # so small a generator would draw a class's garments much alike
  path_length: {weight: 0}  # off, to spend the time on more images
