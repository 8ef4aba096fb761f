"""Import the user's own modules, which settings name as module:Class."""

from __future__ import annotations

import importlib
import os
import re
import sys
from types import ModuleType

from nnabla_core.errors import UserError


def import_user_module(name: str) -> ModuleType:
    """Import a module that is installed, or is a file in the current folder.

    An error inside the module is the user's to debug, so it keeps its traceback.
    """
    if not re.fullmatch(r"\w+(\.\w+)*", name) or name.endswith(".py"):
        raise UserError(
            f"'{name}' is no module's name. For my_file.py write my_file, and run the command "
            "in its folder or put that on PYTHONPATH."
        )
    folder = os.getcwd()
    sys.path.append(folder)  # `python -m` looks there by itself, but an installed command does not
    importlib.invalidate_caches()
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        raise UserError(
            f"There is no module '{name}'. Run the command in the folder of {name}.py, or put "
            "that folder on PYTHONPATH."
        ) from None
    finally:
        sys.path.remove(folder)
