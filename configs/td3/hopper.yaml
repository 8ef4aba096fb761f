extends: sac/hopper
algorithm: td3
