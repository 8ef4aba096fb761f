"""The command line that every package shares: NAME [TARGET] [key=value ...]."""

from __future__ import annotations

import os
import sys
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Callable

from nnabla_core.config.base import Config, flattened
from nnabla_core.config.building import build
from nnabla_core.config.fields import Key, keys_of
from nnabla_core.config.importing import import_user_module
from nnabla_core.config.loading import config_layers, load_config, override_layers
from nnabla_core.engine.cluster import abandon_others
from nnabla_core.errors import Interrupted, RunError, UserError
from nnabla_core.io.memory import keep_freed_memory
from nnabla_core.io.outputs import note_input, note_settings, recording_inputs
from nnabla_core.io.progress import complain

_HELP = ("-h", "--help")
_TRUST = "trust="


@dataclass(frozen=True)
class Command:
    """One command: its function, its settings and its help.

    It calls `action(config)`, or with a `target`, `action(target, config)`.
    """

    action: Callable[..., Any]
    settings: type[Config]
    summary: str
    preset: str | None = None
    """The CONFIG used when none is given."""
    target: str | None = None
    """What the first argument is called, such as RUN."""

    @property
    def usage(self) -> str:
        """The command's arguments, as --help shows them."""
        return f"{self.target or '[CONFIG]'} [key=value ...]"


def run_commands(
    program: str, commands: Mapping[str, Command], argv: Sequence[str] | None = None
) -> int:
    """Run the command that the first argument names, and return the exit status."""
    name, *arguments = (sys.argv[1:] if argv is None else argv) or [""]
    if name in commands:
        return run_command(f"{program} {name}", commands[name], arguments)
    lines = [f"  {known} {c.usage}\n      {c.summary}" for known, c in commands.items()]
    overview = "\n".join([f"usage: {program} COMMAND ...  (COMMAND --help lists its keys)", *lines])
    if name in _HELP:
        print(overview)
        return 0
    problem = f"There is no command '{name}'." if name else "Name a command."
    return _fail(f"{problem}\n{overview}", 2)


def run_command(program: str, command: Command, argv: Sequence[str] | None = None) -> int:
    """Run one command with these arguments, or the script's own, and return the exit status."""
    arguments = list(sys.argv[1:] if argv is None else argv)
    if any(flag in arguments for flag in _HELP):
        others = [argument for argument in arguments if argument not in _HELP]
        return exit_status(lambda: print(help_text(program, command, others)))
    keep_freed_memory()
    return exit_status(lambda: _dispatch(program, command, arguments))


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
    first, overrides = _split(command, arguments)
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
        command.action(*targets, config)


def _split(command: Command, arguments: list[str]) -> tuple[str | None, list[str]]:
    """The first argument, if it is no setting, and the settings. Trusted modules are imported."""
    if "trust" not in command.settings.model_fields:
        for argument in arguments:
            if argument.startswith(_TRUST):
                for module in argument.removeprefix(_TRUST).split(","):
                    import_user_module(module)
        arguments = [argument for argument in arguments if not argument.startswith(_TRUST)]
    if arguments and ("=" not in arguments[0] or os.path.exists(arguments[0])):
        return arguments[0], arguments[1:]
    return None, arguments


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
    keys = list(keys_of(command.settings, _shown_defaults(command, list(arguments))))
    lines += ["", "keys, with their defaults:"]
    for key in keys:
        if key.successor is None:
            lines += _help_lines(key)
    lines += ["  trust=MODULE", "      Import your own module, which a run's files name."]
    former = [f"  {key.name} is {key.successor}" for key in keys if key.successor is not None]
    if former:
        lines += ["", "former names, which still work:", *former]
    return "\n".join(lines)


def _shown_defaults(command: Command, arguments: list[str]) -> Config | None:
    first, overrides = _split(command, arguments)
    is_file = command.target is None and first is not None and not os.path.isdir(first)
    layers = config_layers(command.settings, first if is_file else command.preset)
    if any(field.is_required() for field in command.settings.model_fields.values()) and not layers:
        return None
    variants = [argument for argument in overrides if ":" in argument]
    return build(command.settings, [*layers, *override_layers(variants)])


def _help_lines(key: Key) -> list[str]:
    choices = f"  ({' | '.join(map(str, key.choices))})" if key.choices else ""
    owners = f"  [{', '.join(key.variants)}]" if key.variants else ""
    meaning = textwrap.indent(textwrap.fill(key.meaning, 90), " " * 6)
    return [f"  {key.name}={key.default_text}{choices}{owners}", meaning]
