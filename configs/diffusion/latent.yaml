# Flow matching on 64 principal components, with a decoder. It needs no download.
run: {steps: 4000, eval_every: 1000}
data: {size: 32}
latent: {name: pca, noise: 0.25, batch_share: 0.083}
model: {name: dense, conditional: false}
process: {name: flow, prediction: x0, logit_mean: -0.8}
train:
  batch_size: 384
  optimizer: {name: muon, iterations: 4, block_rows: 64}
  learning_rate: 0.004
  warm_up: 20
  cool_down: 0.7
  ema_ramp: 0.01
