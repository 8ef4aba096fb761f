# The reference workload: 17 observations, 6 actions, 256-256, batch 256, on made-up data.
run: {steps: 2000, log_every: 100, eval_every: 2000, checkpoint_every: 2000}
env: {id: "rl_agents.made_up:MadeUp-v0"}
train: {actor_rate: 0.0003, critic_rate: 0.0003, warm_up: 100}
eval: {episodes: 1, gif: false}
