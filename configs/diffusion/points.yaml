# Discrete-time diffusion on a ring of eight Gaussians. The other point presets extend this.
run: {steps: 12000, log_every: 200, eval_every: 4000, checkpoint_every: 4000}
data: {points: eight_gaussians}
model: {widths: [64, 64, 64]}
train: {batch_size: 256, learning_rate: 0.003}
eval: {samples: 2000}
