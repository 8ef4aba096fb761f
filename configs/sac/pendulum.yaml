# The defaults are this preset: `train --help` lists them.
algorithm: sac
