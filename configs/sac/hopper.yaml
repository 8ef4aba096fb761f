extends: sac/halfcheetah
env: {id: Hopper-v5}
train: {actor_rate: 0.0003, critic_rate: 0.0003}
