import sys

from diffusion.commands import COMMANDS
from nnabla_core.cli import main

sys.exit(main("python -m diffusion", COMMANDS))
