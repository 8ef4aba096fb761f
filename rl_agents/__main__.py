import sys

from nnabla_core.cli import main
from rl_agents.commands import COMMANDS

sys.exit(main("python -m rl_agents", COMMANDS))
