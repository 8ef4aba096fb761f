# Plain fine-tuning on ten bags. Train stylegan2/fashion-500 first, or give another run.init_from.
run: {init_from: runs/stylegan2/fashion-500, steps: 2000, eval_every: 1000, checkpoint_every: 200}
data: {classes: [bag], limit: 10}
train: {batch_size: 8, generator_learning_rate: 0.003, discriminator_learning_rate: 0.003}
eval: {grid: 64, samples: 100}
