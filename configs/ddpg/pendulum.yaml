algorithm: ddpg
run: {steps: 20000, eval_every: 4000}
model: {hidden: [64, 64]}
train: {gamma: 0.98, warm_up: 1000}
