"""The command line that every package shares: NAME [TARGET] [key=value ...]."""

from __future__ import annotations

import os
import sys
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Callable

from nnabla_core.config.fields import keys_of
from nnabla_core.config.loading import load_config
from nnabla_core.config.models import Config
from nnabla_core.engine.cluster import abandon_others
from nnabla_core.errors import Interrupted, RunError, UserError
from nnabla_core.memory import keep_freed_memory


@dataclass(frozen=True)
class Command:
    """Give `preset` for `action(config)`, or `target` for `action(target, config)`."""

    action: Callable[..., Any]
    settings: type[Config]
    summary: str
    preset: str | None = None
    """The CONFIG used when none is given."""
    target: str | None = None
    """What the first argument is called, such as RUN."""

    @property
    def usage(self) -> str:
        return f"{self.target or '[CONFIG]'} [key=value ...]"


def main(program: str, commands: Mapping[str, Command], argv: Sequence[str] | None = None) -> int:
    """Run the command that the arguments name, and return the exit status."""
    name, *arguments = (sys.argv[1:] if argv is None else argv) or [""]
    if name in commands:
        return run_command(f"{program} {name}", commands[name], arguments)
    lines = [f"  {known} {c.usage}\n      {c.summary}" for known, c in commands.items()]
    overview = "\n".join([f"usage: {program} COMMAND ...  (COMMAND --help lists its keys)", *lines])
    if name in ("-h", "--help"):
        print(overview)
        return 0
    problem = f"There is no command '{name}'." if name else "Name a command."
    return _fail(f"{problem}\n{overview}", 2)


def run_command(program: str, command: Command, argv: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if argv is None else argv)
    if {"-h", "--help"} & set(arguments):
        print(help_text(program, command))
        return 0
    keep_freed_memory()
    try:
        _dispatch(program, command, arguments)
    except UserError as error:
        return _fail(str(error), 2)
    except MemoryError:
        return _fail("There is not enough memory. Lower the batch size or the model's size.", 1)
    except (RunError, OSError) as error:
        return _fail(str(error), 1)
    except Interrupted as stop:
        print(stop, file=sys.stderr)
        return 128 + stop.signal_number
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        abandon_others(130)
        return 130
    return 0


def _dispatch(program: str, command: Command, arguments: list[str]) -> None:
    has_first = bool(arguments) and ("=" not in arguments[0] or os.path.exists(arguments[0]))
    first = arguments.pop(0) if has_first else None
    if command.target is None:
        command.action(load_config(command.settings, first or command.preset, arguments))
    elif first is None:
        raise UserError(f"{command.target} is missing. Usage: {program} {command.usage}")
    else:
        command.action(first, load_config(command.settings, None, arguments))


def _fail(message: str, status: int) -> int:
    print(f"error: {message}", file=sys.stderr)
    abandon_others(status)
    return status


def help_text(program: str, command: Command) -> str:
    lines = [f"usage: {program} {command.usage}", "", command.summary]
    defaults = None
    if command.preset is not None:
        lines.append(f"CONFIG is a YAML file or a preset's name; by default {command.preset}.")
        defaults = load_config(command.settings, command.preset).changed({"run.dir": None})
    lines += ["", "keys, with their defaults:"]
    for key in keys_of(command.settings, defaults):
        choices = f"  ({' | '.join(map(str, key.choices))})" if key.choices else ""
        lines.append(f"  {key.name}={key.default_text}{choices}")
        lines.append(textwrap.indent(textwrap.fill(key.meaning, 90), " " * 6))
    return "\n".join(lines)
