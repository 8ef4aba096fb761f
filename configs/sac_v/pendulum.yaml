extends: ddpg/pendulum
algorithm: sac_v
