# SAC on Hopper-v5. Needs the mujoco extra.
extends: sac/halfcheetah
env: {id: Hopper-v5}
train: {actor_learning_rate: 0.0003, critic_learning_rate: 0.0003}
