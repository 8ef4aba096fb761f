"""The commands of `python -m rl_agents`."""

from rl_agents.commands.evaluate import EVALUATE
from rl_agents.commands.export import EXPORT
from rl_agents.commands.train import TRAIN

COMMANDS = {"train": TRAIN, "evaluate": EVALUATE, "export": EXPORT}
