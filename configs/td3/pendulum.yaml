# TD3 on Pendulum-v1.
extends: ddpg/pendulum
algorithm: td3
