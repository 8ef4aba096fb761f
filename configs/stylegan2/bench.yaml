# The workload that benchmarks/ times: G, D and the EMA, on noise, with no lazy regularisers.
run: {steps: 30, log_every: 1}
data: {synthetic: 256, size: 32, channels: 3}
model: {latent_size: 128, channel_base: 4096, channel_max: 128}
generator: {mapping_layers: 2}
train: {batch_size: 16, mixing: 0.9}
regularisers: {r1: {weight: 0}, path_length: {weight: 0}}
eval: {grid: 1, samples: 1}
