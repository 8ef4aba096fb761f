# A check that everything runs, in under a minute. It learns next to nothing.
run: {steps: 20, log_every: 5, eval_every: 10, checkpoint_every: 10}
data: {size: 8}
model: {latent_size: 16, channel_base: 64, channel_max: 8}
generator: {mapping_layers: 1}
train: {batch_size: 4, mixing: 0.9}
regularisers: {path_length: {weight: 2}}
eval: {grid: 16, samples: 64}
