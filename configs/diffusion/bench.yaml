# The reference workload for timing: Adam and the EMA, on synthetic images.
run: {steps: 30, log_every: 5}
data: {synthetic: 256, size: 32, channels: 3}
model: {widths: [64, 128, 128], blocks: 1, middle_attention: false, groups: 32}
process: {schedule: linear, prediction: epsilon}
train: {batch_size: 16, learning_rate: 0.0002, clip_norm: null}
eval: {samples: 4, steps: 2}
