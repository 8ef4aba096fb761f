# A check that everything runs, in a few seconds. It learns next to nothing.
run: {steps: 300, log_every: 50, eval_every: 150, checkpoint_every: 150}
env: {time_limit: 40}
model: {widths: [16, 16]}
train: {batch_size: 16, random_steps: 50, buffer_size: 10000}
eval: {episodes: 2}
