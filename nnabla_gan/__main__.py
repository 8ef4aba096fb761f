import sys

from nnabla_core.cli import main
from nnabla_gan.commands import COMMANDS

sys.exit(main("python -m nnabla_gan", COMMANDS))
