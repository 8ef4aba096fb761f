"""A stored run is data: it imports no module and names no output until the user does."""

from __future__ import annotations

import importlib
import os
import re
import sys
from collections.abc import Iterator, Mapping
from types import ModuleType
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from nnabla_core.config.merge import Merge, MergeRule, Origin, Setting, rule_of, sections
from nnabla_core.errors import UserError
from nnabla_core.io.progress import warn

_T = TypeVar("_T")


def is_users_own(setting: Setting) -> bool:
    """Whether the user wrote a setting, in a command or a file, or chose the preset that has it.

    Only such a setting imports a module. All others may have come from a run's files.
    """
    is_config = setting.is_from_config or isinstance(setting.value, BaseModel)
    return setting.layer.origin in (Origin.PRESET, Origin.USER) and not is_config


class _Code(MergeRule):
    """Imports the modules in a key's value, if the user wrote it."""

    def merged(self, merge: Merge, key: str, field: FieldInfo, settings: list[Setting]) -> Any:
        value = merge.value(key, field, settings)
        if settings and is_users_own(settings[-1]):
            try:
                for module in _modules_in(value):
                    import_user_module(module)
            except UserError as error:
                raise UserError(f"{settings[-1].place}: {key}: {error}") from None
        return value


class _Input(MergeRule):
    """Keeps a value that a run stored, but does not count it as given."""

    def merged(self, merge: Merge, key: str, field: FieldInfo, settings: list[Setting]) -> Any:
        merge.note(key, _not_stored(settings))
        return merge.value(key, field, settings)


class _Output(MergeRule):
    """Leaves out the values that a run stored."""

    def merged(self, merge: Merge, key: str, field: FieldInfo, settings: list[Setting]) -> Any:
        own = _not_stored(settings)
        # Every run stores run.dir. Any other stored output was added by hand, so say it is ignored.
        is_overlooked = bool(settings) and settings[-1].layer.origin is Origin.STORED
        if is_overlooked and settings[-1].value is not None and key != "run.dir":
            warn(f"{settings[-1].place}: {key} counts only in a command or your own file.")
        merge.note(key, own)
        return merge.value(key, field, own)


Code = Annotated[_T, _Code()]
"""Marks a key that may hold module:Name, alone or in a list, as in `Code[Optional[str]]`."""
Input = Annotated[_T, _Input()]
"""Marks a path that is read, so that `was_given` tells the user's value from a stored one."""
Output = Annotated[_T, _Output()]
"""Marks a key that says where to write, as in `Output[Optional[FullPath]]`."""


def require_trust(config: BaseModel, key: str = "") -> None:
    """Refuse a config, or its section at `key`, that names a module which is not imported."""
    missing = {}
    for prefix, section in sections(config, f"{key}." if key else ""):
        for name, field in type(section).model_fields.items():
            if isinstance(rule_of(field), _Code):
                for module in _modules_in(getattr(section, name)):
                    if module not in sys.modules:
                        missing[module] = (prefix + name).removesuffix(".name")
    if missing:
        raise _untrusted(missing)


def trusted_module(name: str, needed_for: str) -> ModuleType:
    """A module that a key names, which the user must have named or imported. It imports nothing."""
    if name not in sys.modules:
        raise _untrusted({name: needed_for})
    return sys.modules[name]


def import_user_module(name: str) -> ModuleType:
    """Import a module that the user named: an installed one, or a file in the current folder.

    An error inside the module is the user's to debug, so it keeps its traceback.
    """
    if name in sys.modules:
        return sys.modules[name]
    if not re.fullmatch(r"\w[\w-]*(\.\w[\w-]*)*", name) or name.endswith(".py"):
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
            f"There is no module '{name}'. Install it, run the command in the folder of "
            f"{name}.py, or put that folder on PYTHONPATH."
        ) from None
    finally:
        sys.path.remove(folder)


def _not_stored(settings: list[Setting]) -> list[Setting]:
    return [setting for setting in settings if setting.layer.origin is not Origin.STORED]


def _modules_in(value: Any) -> Iterator[str]:
    """The modules of module:Name in a string, in a list, and in the keys of a mapping."""
    if isinstance(value, str):
        if ":" in value:
            yield value.partition(":")[0]
    elif isinstance(value, (list, tuple, Mapping)):
        for member in value:
            yield from _modules_in(member)


def _untrusted(needed_for: Mapping[str, str]) -> UserError:
    needs = " and ".join(f"{module!r} for {key}" for module, key in needed_for.items())
    return UserError(
        f"This needs the module {needs}, and a run's files never import code by themselves. If "
        f"you trust that code, add trust={','.join(needed_for)} to the command. In Python, "
        "import it first."
    )
