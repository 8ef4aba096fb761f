# Adapt a diffusers model to other images. Add data.path=YOUR_IMAGES.
run: {steps: 200, log_every: 10, eval_every: 100, checkpoint_every: 100}
model: {pretrained: google/ddpm-cifar10-32}
train: {batch_size: 4, learning_rate: 5.0e-5, warm_up: 10}
eval: {samples: 16, steps: 10}
