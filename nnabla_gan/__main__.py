"""`python -m nnabla_gan`."""

import sys

from nnabla_core import run_commands
from nnabla_gan.commands import COMMANDS

sys.exit(run_commands("python -m nnabla_gan", COMMANDS))
