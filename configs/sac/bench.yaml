# The reference workload: 17 observations, 6 actions, 256-256, batch 256, on synthetic data.
run: {steps: 2000, log_every: 100, eval_every: 2000, checkpoint_every: 2000}
env: {id: "rl_agents.environments.synthetic:Synthetic", time_limit: 1000}
train: {actor_learning_rate: 0.0003, critic_learning_rate: 0.0003, random_steps: 100}
eval: {episodes: 1, gif: false}
