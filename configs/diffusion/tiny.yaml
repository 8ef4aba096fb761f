# A check that everything runs, in under a minute. It learns next to nothing.
run: {steps: 20, log_every: 5, eval_every: 10, checkpoint_every: 10}
data: {size: 8}
model: {widths: [8], groups: 2, middle_attention: false}
train: {batch_size: 4, warm_up: 5}
eval: {samples: 16, steps: 5}
