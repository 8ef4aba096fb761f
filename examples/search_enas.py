"""Search for an architecture: python examples/search_enas.py [CONFIG] [key=value ...]"""

import sys

from enas.commands import COMMANDS
from nnabla_core import run_command

if __name__ == "__main__":
    sys.exit(run_command("python examples/search_enas.py", COMMANDS["search"]))
