extends: ddpg/pendulum
algorithm: td3
