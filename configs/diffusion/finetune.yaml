# Adapt a diffusers model to other images. Add data.path=YOUR_IMAGES.
run: {steps: 1000, log_every: 10, eval_every: 100, checkpoint_every: 100}
model: {pretrained: google/ddpm-cifar10-32}
train: {batch_size: 4, learning_rate: 1.0e-4, warm_up: 10, cool_down: 0.5, ema_ramp: 0.01}
eval: {samples: 16, steps: 10}
