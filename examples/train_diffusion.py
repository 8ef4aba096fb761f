"""Train a diffusion model: python examples/train_diffusion.py [CONFIG] [key=value ...]"""

import sys

from diffusion.commands import COMMANDS
from nnabla_core import run_command

if __name__ == "__main__":
    sys.exit(run_command("python examples/train_diffusion.py", COMMANDS["train"]))
