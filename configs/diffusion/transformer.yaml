# Flow matching on pixels, with a small transformer that predicts the clean picture.
run: {steps: 2000, precision: mixed, eval_every: 1000}
data: {size: 32}
model: transformer
process: {name: flow, prediction: x0, logit_mean: -0.8}
train:
  batch_size: 32
  optimizer: muon
  learning_rate: 0.004
  warm_up: 20
  cool_down: 0.7
  ema_ramp: 0.01
eval: {samples: 100, sampler: ode, steps: 16}
