"""The entry point of `python -m diffusion`."""

import sys

from diffusion.commands import COMMANDS
from nnabla_core import run_commands

sys.exit(run_commands("python -m diffusion", COMMANDS))
