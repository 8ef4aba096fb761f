extends: sac/halfcheetah
algorithm: td3
