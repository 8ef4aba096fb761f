"""Draw samples: python examples/sample_diffusion.py google/ddpm-cifar10-32 [key=value ...]"""

import sys

from diffusion.commands import COMMANDS
from nnabla_core import run_command

if __name__ == "__main__":
    sys.exit(run_command("python examples/sample_diffusion.py", COMMANDS["sample"]))
