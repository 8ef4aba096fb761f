"""Train DDPG, by default on Pendulum: python examples/train_ddpg.py [CONFIG] [key=value ...]"""

import sys
from dataclasses import replace

from nnabla_core import run_command
from rl_agents.commands import COMMANDS

if __name__ == "__main__":
    command = replace(COMMANDS["train"], preset="ddpg/pendulum")
    sys.exit(run_command("python examples/train_ddpg.py", command))
