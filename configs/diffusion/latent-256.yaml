# A transformer of DiT-B/2's size on the codes of Stable Diffusion's autoencoder, for a GPU.
# Add data.path. It downloads the autoencoder, of 335 MB. It has never been trained.
run: {steps: 400000, precision: mixed, eval_every: 10000, checkpoint_every: 5000}
data: {size: 256}
latent: vae
model: {name: transformer, patch: 2, width: 768, layers: 12, head_size: 64}
process: flow
train: {batch_size: 256, learning_rate: 0.0002, warm_up: 1000}
eval: {samples: 64, grid: 16, sampler: ode, steps: 32}
