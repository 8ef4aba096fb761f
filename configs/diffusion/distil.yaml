# Distil a model to two steps. Add process.teacher=RUN, or a diffusers model and data.path.
# The network, the data, the batch and the optimiser are the teacher's.
run: {steps: 2000, eval_every: 1000}
process: {name: distilled, steps: 2}
train: {warm_up: 20, cool_down: 0.7, ema_ramp: 0.01}
