"""`nnabla-lab run`: start a plain nnabla script as Python would, accelerated."""

from __future__ import annotations

import importlib
import logging
import os
import runpy
import sys
from collections.abc import Sequence

from nnabla_core import UserError
from nnabla_core.io.memory import keep_freed_memory


def check_script(script: str) -> None:
    """Refuse what Python could not start."""
    if not os.path.isfile(script):
        raise UserError(f"There is no script {script}. Give the path of a Python file.")


def run(script: str, arguments: Sequence[str], check: bool) -> None:
    """Run a plain nnabla script, with no edit, and compile the graphs that it repeats.

    A script that asks for the cudnn context gets XLA's device. At the end, a few lines on the
    standard error say what was compiled, and what was not and why. The exit status is the script's.
    """
    from nnabla_core.engine.acceleration.automatic import accelerating  # it loads JAX

    keep_freed_memory()
    _log_as_nnabla_does()
    usual = (sys.argv, sys.path[:])
    sys.argv = [script, *arguments]
    sys.path.insert(0, os.path.dirname(os.path.realpath(script)))
    try:
        with accelerating(check):
            runpy.run_path(os.path.abspath(script), run_name="__main__")
    finally:
        sys.argv, sys.path[:] = usual


def _log_as_nnabla_does() -> None:
    """nnabla was imported quietly, but a script's monitors print through its logger."""
    settings = importlib.import_module("nnabla.logger")
    logging.basicConfig(level=settings.log_console_level, format=settings.log_console_format)
    settings.logger.setLevel(logging.NOTSET)
