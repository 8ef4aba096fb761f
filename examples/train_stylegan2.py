"""Train StyleGAN2: python examples/train_stylegan2.py [CONFIG] [key=value ...]"""

import sys

from nnabla_core import run_command
from nnabla_gan.commands import COMMANDS

if __name__ == "__main__":
    sys.exit(run_command("python examples/train_stylegan2.py", COMMANDS["train"]))
