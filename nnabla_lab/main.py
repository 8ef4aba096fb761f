"""Hand the command line to a method package or to one of the tools."""

from __future__ import annotations

import argparse
import inspect
import os
import sys
from collections.abc import Sequence
from typing import Callable

from nnabla_core import UserError
from nnabla_core.cli import exit_status, run_commands
from nnabla_core.io import clear_caches
from nnabla_core.io.outputs import recording_inputs
from nnabla_core.run import write_comparison
from nnabla_lab.describe import doctor, info, presets
from nnabla_lab.packages import PACKAGES
from nnabla_lab.score import SUMMARY as SCORE_SUMMARY
from nnabla_lab.score import score
from nnabla_lab.script import check_script, run
from nnabla_lab.sweep import sweep


def main(argv: Sequence[str] | None = None) -> int:
    """Run `nnabla-lab` with these arguments, or the process's own, and return the exit status."""
    name, *rest = (sys.argv[1:] if argv is None else argv) or ["--help"]
    if name in PACKAGES:
        return run_commands(f"nnabla-lab {name}", PACKAGES[name].commands, rest)
    if name == "score":
        return score(rest)
    try:
        arguments = vars(_parser().parse_args([name, *rest]))
    except SystemExit as ending:  # argparse has printed the help, or a mistake
        return int(ending.code or 0)
    tool = arguments.pop("tool")
    if tool is run:
        return _run_script(rest, **arguments)
    return exit_status(lambda: tool(**arguments))


def _run_script(words: list[str], script: str, arguments: Sequence[str], check: bool) -> int:
    """A script's own errors end the process as they would under Python."""
    status = exit_status(lambda: check_script(script))
    if status == 0:
        run(script, words[words.index(script) + 1 :], check)  # argparse would drop a "--"
    return status


def compare(runs: Sequence[str]) -> None:
    """Write one page of several runs' curves, and of the keys in which they differ.

    Runs that differ only in their seed are drawn as one curve, with their spread.
    For the results of evaluate, score or a sweep of them, it draws the scores against each key.
    out=x.html names the page, which is compare.html by default.
    """
    out = "compare.html"
    folders = []
    for argument in runs:
        if argument.startswith("out="):
            out = argument.removeprefix("out=")
        elif "=" in argument and not os.path.exists(argument):
            raise UserError(f"Cannot read the argument '{argument}'. The only key here is out.")
        else:
            folders.append(argument)
    if not folders:
        raise UserError("Name the runs' folders, as in: nnabla-lab compare runs/a runs/b")
    with recording_inputs():
        write_comparison(folders, out)


def clear_cache(names: Sequence[str]) -> None:
    """Empty the caches that are named, or all. `doctor` lists them."""
    print(f"Freed {clear_caches(*names) / 1e9:.2f} GB.")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("nnabla-lab", epilog="COMMAND --help says more.")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, package in PACKAGES.items():
        commands.add_parser(name, help=package.summary)  # only listed here: `main` hands it on
    commands.add_parser("score", help=SCORE_SUMMARY)

    def add(name: str, tool: Callable[..., None]) -> argparse.ArgumentParser:
        text = str(inspect.getdoc(tool))
        command = commands.add_parser(
            name,
            help=text.partition("\n")[0],
            description=text,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        command.set_defaults(tool=tool)
        return command

    add("presets", presets)
    add("info", info).add_argument("run", metavar="RUN", help="a run's folder, or a checkpoint")
    add("compare", compare).add_argument(
        "runs",
        metavar="RUN",
        nargs="+",
        help="a run's folder, a JSON file of scores, or a folder of either",
    )
    sweeping = add("sweep", sweep)
    sweeping.add_argument("package", choices=PACKAGES)
    sweeping.add_argument("command", help="a training command, evaluate or sample")
    sweeping.add_argument(
        "arguments", metavar="key=a,b", nargs="*", default=[], help="after CONFIG, or the models"
    )
    running = add("run", run)
    running.add_argument(
        "--check", action="store_true", help="run the first steps on nnabla too, and compare"
    )
    running.add_argument("script", metavar="SCRIPT", help="a Python file")
    running.add_argument(
        "arguments", metavar="ARGUMENT", nargs=argparse.REMAINDER, help="the script's own"
    ).required = False
    add("doctor", doctor)
    add("clear-cache", clear_cache).add_argument("names", metavar="NAME", nargs="*")
    return parser
