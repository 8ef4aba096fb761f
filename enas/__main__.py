import sys

from enas.commands import COMMANDS
from nnabla_core.cli import main

sys.exit(main("python -m enas", COMMANDS))
