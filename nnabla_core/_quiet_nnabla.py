"""Import nnabla without its greeting and without its change to the root logger."""

import importlib
import logging


def _import_quietly() -> None:
    root = logging.getLogger()
    # nnabla calls logging.basicConfig, which does nothing while the root has a handler.
    placeholder = logging.NullHandler()
    root.addHandler(placeholder)
    logging.getLogger("nnabla").setLevel(logging.WARNING)
    try:
        importlib.import_module("nnabla")
    finally:
        root.removeHandler(placeholder)


_import_quietly()
