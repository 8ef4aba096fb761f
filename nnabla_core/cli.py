"""The command line that every package shares: NAME [TARGET] [key=value ...]."""

from __future__ import annotations

import argparse
import os
import sys
import textwrap
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from typing import Any, Callable, NoReturn

from nnabla_core.config import Config, Experiment, flattened
from nnabla_core.config.listing import Key, keys_of
from nnabla_core.config.load import Command, Request
from nnabla_core.config.merge import build
from nnabla_core.engine.cluster import abandon_others
from nnabla_core.errors import Interrupted, RunError, UserError
from nnabla_core.io.memory import keep_freed_memory
from nnabla_core.io.outputs import note_input, note_settings, recording_inputs
from nnabla_core.io.progress import complain
from nnabla_core.run.resuming import load_config, opening_run


class _Parser(argparse.ArgumentParser):
    """Reports a mistake as any other bad input is reported."""

    def error(self, message: str) -> NoReturn:
        raise UserError(message)


def run_commands(
    program: str, commands: Mapping[str, Command], argv: Sequence[str] | None = None
) -> int:
    """Run the command that the first argument names, and return the exit status."""
    arguments = list(sys.argv[1:] if argv is None else argv)
    parser = _Parser(program, epilog="COMMAND --help lists its arguments and keys.")
    choices = parser.add_subparsers(title="commands", dest="name", metavar="COMMAND", required=True)
    for name, command in commands.items():
        choices.add_parser(name, help=command.summary.replace("%", "%%"))
    try:
        name = parser.parse_args(arguments[:1]).name
    except UserError:
        problem = f"There is no command '{arguments[0]}'." if arguments else "Name a command."
        return _fail(f"{problem}\n{parser.format_help().strip()}", 2)
    except SystemExit:  # argparse has printed the help
        return 0
    return run_command(f"{program} {name}", commands[name], arguments[1:])


def run_command(program: str, command: Command, argv: Sequence[str] | None = None) -> int:
    """Run one command with these arguments, or the script's own, and return the exit status."""
    parser = _Parser(program, add_help=False, allow_abbrev=False)
    parser.add_argument("-h", "--help", action="store_true")

    def work() -> None:
        flags, arguments = parser.parse_known_args(argv)
        if flags.help:
            print(help_text(program, command, arguments))
        else:
            keep_freed_memory()
            _dispatch(program, command, arguments)

    return exit_status(work)


def exit_status(work: Callable[[], Any]) -> int:
    """Do a command's work. An expected failure becomes one message and an exit status."""
    try:
        work()
    except UserError as error:
        return _fail(str(error), 2)
    except (RunError, OSError, MemoryError) as error:
        if getattr(error, "show_traceback", False):  # it came from the user's own code
            raise
        if isinstance(error, MemoryError):
            return _fail("There is not enough memory. Lower the batch size or the model's size.", 1)
        return _fail(str(error), 1)
    except Interrupted as stop:
        complain(str(stop))
        return 128 + stop.signal_number
    except KeyboardInterrupt:
        complain("Interrupted.")
        abandon_others(130)
        return 130
    return 0


def _dispatch(program: str, command: Command, arguments: list[str]) -> None:
    """Make the command's config from its arguments, and call its action."""
    first, overrides = _split(arguments)
    if command.target is not None and first is None:
        raise UserError(f"{command.target} is missing. Usage: {program} {command.usage}")
    with recording_inputs():
        if command.target is None:
            targets = []
            config = load_config(command.settings, first, overrides, command.preset)
        else:
            targets = [first]
            config = load_config(command.settings, None, overrides)
            if os.path.isfile(str(first)):
                note_input(str(first))
        note_settings(dict(flattened(config.model_dump())))
        with opening_run(config) if isinstance(config, Experiment) else nullcontext():
            command.action(*targets, config)


def _split(arguments: Sequence[str]) -> tuple[str | None, list[str]]:
    """(CONFIG or the target, or None; the key=value arguments). trust= may stand anywhere."""
    ordered = sorted(arguments, key=lambda argument: argument.startswith("trust="))
    if not ordered:
        return None, []
    first, *rest = ordered
    is_setting = ("=" in first or first.startswith("-")) and not os.path.exists(first)
    return (None, ordered) if is_setting else (first, rest)


def _fail(message: str, status: int) -> int:
    complain(f"error: {message}")
    abandon_others(status)
    return status


def help_text(program: str, command: Command, arguments: Sequence[str] = ()) -> str:
    """A command's usage and keys. Where `arguments` name the user's own variants, theirs too."""
    lines = [f"usage: {program} {command.usage}", "", command.summary]
    if command.preset is not None:
        lines.append("CONFIG is a YAML file, a preset's name or a run's folder.")
        lines.append(f"By default it is {command.preset}.")
    lines += ["", "keys, with their defaults:"]
    for key in keys_of(command.settings, _shown_defaults(command, arguments)):
        lines += _help_lines(key)
    lines += ["  trust=MODULE", "      Import your own module, which a run's files name."]
    return "\n".join(lines)


def _shown_defaults(command: Command, arguments: Sequence[str]) -> Config | None:
    """The settings of the command's preset or file, with the variants that it names."""
    first, overrides = _split(arguments)
    source = first if command.target is None else None
    variants = [argument for argument in overrides if ":" in argument]
    request = Request(command.settings, source, variants, command.preset)
    has_required_keys = any(field.is_required() for field in command.settings.model_fields.values())
    if has_required_keys and source is None and command.preset is None:
        return None
    return build(command.settings, request.layers)


def _help_lines(key: Key) -> list[str]:
    choices = f"  ({' | '.join(map(str, key.choices))})" if key.choices else ""
    owners = f"  [{', '.join(key.variants)}]" if key.variants else ""
    meaning = textwrap.indent(textwrap.fill(key.meaning, 90), " " * 6)
    return [f"  {key.name}={key.default_text}{choices}{owners}", meaning]
