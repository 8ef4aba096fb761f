"""The entry point of `python -m rl_agents`."""

import sys

from nnabla_core import run_commands
from rl_agents.commands import COMMANDS

sys.exit(run_commands("python -m rl_agents", COMMANDS))
