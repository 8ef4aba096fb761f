# TD3 on HalfCheetah-v5. Needs the mujoco extra.
extends: sac/halfcheetah
algorithm: td3
