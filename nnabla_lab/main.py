"""Hand the command line to a method package or to one of the tools."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Sequence
from typing import Callable, NamedTuple

from nnabla_core import UserError
from nnabla_core.cli import exit_status, run_commands
from nnabla_lab.compare import compare
from nnabla_lab.doctor import clear_cache, doctor
from nnabla_lab.info import info
from nnabla_lab.packages import PACKAGES
from nnabla_lab.presets import presets
from nnabla_lab.sweep import sweep

_HELP = ("-h", "--help")


class Tool(NamedTuple):
    """A command that belongs to no package. Its function's docstring is its help."""

    function: Callable[..., None]
    usage: str = ""


TOOLS = {
    "presets": Tool(presets),
    "info": Tool(info, "RUN"),
    "compare": Tool(compare, "RUN... [out=compare.html]"),
    "sweep": Tool(sweep, "PACKAGE COMMAND [CONFIG] [key=a,b,... ...] [slurm=true]"),
    "doctor": Tool(doctor),
    "clear-cache": Tool(clear_cache, "[NAME...]"),
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run `nnabla-lab` with these arguments, or the process's own, and return the exit status."""
    name, *arguments = (sys.argv[1:] if argv is None else argv) or ["--help"]
    if name in PACKAGES:
        return run_commands(f"nnabla-lab {name}", PACKAGES[name].commands, arguments)
    return exit_status(lambda: _run_tool(name, arguments))


def _run_tool(name: str, arguments: list[str]) -> None:
    if name in _HELP:
        print(_overview())
        return
    if name not in TOOLS:
        raise UserError(f"There is no command '{name}'.\n{_overview()}")
    tool = TOOLS[name]
    usage = f"usage: nnabla-lab {name} {tool.usage}".rstrip()
    if any(flag in arguments for flag in _HELP):
        print(f"{usage}\n\n{inspect.getdoc(tool.function)}")
        return
    try:
        inspect.signature(tool.function).bind(*arguments)
    except TypeError:
        raise UserError(f"The arguments do not fit. {usage}") from None
    tool.function(*arguments)


def _overview() -> str:
    lines = ["usage: nnabla-lab COMMAND ...  (COMMAND --help says more)"]
    for name, package in PACKAGES.items():
        lines += [f"  {name} ...", f"      {package.summary}"]
    for name, tool in TOOLS.items():
        summary = str(inspect.getdoc(tool.function)).partition("\n")[0]
        lines += [f"  {name} {tool.usage}".rstrip(), f"      {summary}"]
    return "\n".join(lines)
