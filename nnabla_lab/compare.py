"""`nnabla-lab compare RUN...`."""

from __future__ import annotations

import os
from pathlib import Path

from nnabla_core import UserError
from nnabla_core.io.outputs import recording_inputs
from nnabla_core.run import write_comparison


def compare(run: str, *others: str) -> None:
    """Write one page of several runs' curves, and of the keys in which they differ.

    Runs that differ only in their seed are drawn as one curve, with their spread.
    """
    out = Path("compare.html")
    folders = []
    for argument in (run, *others):
        if argument.startswith("out="):
            out = Path(argument.removeprefix("out=")).expanduser()
        elif "=" in argument and not os.path.exists(argument):
            raise UserError(f"Cannot read the argument '{argument}'. The only key here is out.")
        else:
            folders.append(Path(argument).expanduser())
    if not folders:
        raise UserError("Name the runs' folders, as in: nnabla-lab compare runs/a runs/b")
    with recording_inputs():
        write_comparison(folders, out)
    print(f"Wrote {out}")
