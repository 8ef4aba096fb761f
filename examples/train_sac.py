"""Train SAC, by default on Pendulum: python examples/train_sac.py [CONFIG] [key=value ...]"""

import sys

from nnabla_core import run_command
from rl_agents.commands import COMMANDS

if __name__ == "__main__":
    sys.exit(run_command("python examples/train_sac.py", COMMANDS["train"]))
