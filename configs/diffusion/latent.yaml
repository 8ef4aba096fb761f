# The most from a few minutes of CPU: flow matching on 64 principal components, with a decoder.
run: {steps: 3000, eval_every: 1000}
data: {size: 32}
latent: pca
model: {network: dense, conditional: false}
process: {objective: flow, prediction: x0, logit_mean: -0.8}
train:
  batch_size: 384
  optimizer: {name: muon, iterations: 4}
  learning_rate: 0.004
  warm_up: 20
  cool_down: 0.7
  ema_ramp: 0.01
eval: {sampler: ode, steps: 16}
