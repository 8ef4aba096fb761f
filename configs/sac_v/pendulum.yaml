# SAC with a value network on Pendulum-v1.
extends: ddpg/pendulum
algorithm: sac_v
