# SAC on Pendulum-v1. These are the defaults, which `train --help` lists.
algorithm: sac
