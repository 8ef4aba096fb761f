"""Import nnabla without its greeting, its change to the root logger, or its failing imports."""

import importlib
import logging
import sys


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


def _skip_failing_imports() -> None:
    """Make `.d`, `.g` and every call of a PythonFunction about three times as fast.

    On each of them, nnabla's compiled modules look through the disk for one of these modules,
    which do not exist, before they import the right one. None tells Python not to look.
    """
    for name in ("nnabla.nnabla", "nnabla.nnabla_ext.cpu"):
        sys.modules.setdefault(name, None)  # type: ignore[arg-type]


_import_quietly()
_skip_failing_imports()
