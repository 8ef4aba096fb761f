# TD3 on Hopper-v5. Needs the mujoco extra.
extends: sac/hopper
algorithm: td3
