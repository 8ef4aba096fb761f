"""`python -m enas`."""

import sys

from enas.commands import COMMANDS
from nnabla_core import run_commands

sys.exit(run_commands("python -m enas", COMMANDS))
