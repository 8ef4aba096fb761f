"""Write docs/api.md from the public names and their docstrings. `make docs` runs this."""

from __future__ import annotations

import ast
import importlib
import inspect
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from nnabla_core import Config

PAGE = Path(__file__).resolve().parents[1] / "docs" / "api.md"
SUB_MODULES = ("config", "graph", "optimizers", "data", "conditions", "run", "scores", "io")
CORE_MODULES = ("nnabla_core", *(f"nnabla_core.{name}" for name in SUB_MODULES))
METHODS = ("nnabla_gan", "rl_agents", "diffusion", "enas")
INTRODUCTION = """\
# API reference

Every public name, from the docstrings: `make docs` writes this page. Any other may change.
The keys of the configs are in [configuration](configuration.md).
"""


def public_names() -> Iterator[tuple[ModuleType, str, Any]]:
    """Each name in a public module's `__all__`, as (module, name, object)."""
    for module in map(importlib.import_module, (*CORE_MODULES, *METHODS)):
        yield from ((module, name, getattr(module, name)) for name in module.__all__)


def page() -> str:
    """The text of the page."""
    contents = " · ".join(f"[{m}](#{m.replace('.', '')})" for m in (*CORE_MODULES, *METHODS))
    parts = [INTRODUCTION + "\n" + contents]
    for module, name, thing in public_names():
        if name == module.__all__[0]:
            parts.append(f"## {module.__name__}\n\n{_first_paragraph(module.__doc__)}")
        is_alias = hasattr(thing, "__origin__") or getattr(thing, "__name__", name) != name
        if inspect.isclass(thing) and not is_alias:
            parts.append(_class_entry(name, thing))
        elif inspect.isfunction(thing):
            parts.append(f"**`{name}{_signature(thing)}`**  \n{inspect.getdoc(thing)}")
        else:
            parts.append(f"**`{name}`**  \n{_value_docstring(module, name, thing)}")
    return "\n\n".join(parts) + "\n"


def _class_entry(name: str, cls: type) -> str:
    constructor = inspect.getattr_static(cls, "__init__")
    is_own = inspect.isfunction(constructor) and constructor.__module__ != "typing"
    arguments = _signature(constructor) if is_own and not issubclass(cls, Config) else ""
    lines = [f"**`class {name}{arguments}`**  \n{inspect.cleandoc(cls.__doc__ or '')}\n"]
    for member, value in vars(cls).items():
        function = getattr(value, "fget", None) or getattr(value, "func", None)
        if member.startswith("_") and member != "__call__":
            continue
        if function is not None:
            lines.append(f"- `{member}`: {_first_paragraph(function.__doc__)}")
        elif inspect.isfunction(method := getattr(value, "__func__", value)):
            required = " (required)" if getattr(method, "__isabstractmethod__", False) else ""
            meaning = _first_paragraph(inspect.getdoc(getattr(cls, member)))
            lines.append(f"- `{member}{_signature(method)}`{required}: {meaning}")
    return "\n".join(line.rstrip(": ") if line.endswith(": ") else line for line in lines).strip()


def _signature(function: Any) -> str:
    """The arguments' names and defaults, without their types."""
    signature = inspect.signature(function)
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in signature.parameters.values()
        if parameter.name not in ("self", "cls") and not parameter.name.startswith("_")
    ]
    text = str(signature.replace(parameters=parameters, return_annotation=signature.empty))
    return re.sub(r"=(<.*? at 0x\w+>|<.*?>|[A-Z]\w+\(.*?\))", "=...", text)


def _first_paragraph(docstring: str | None) -> str:
    return " ".join(inspect.cleandoc(docstring or "").partition("\n\n")[0].split())


def _value_docstring(module: ModuleType, name: str, value: Any) -> str:
    """The string under the assignment that defines a constant or a type's alias."""
    package = module.__name__.partition(".")[0]
    for module_name, source in sorted(sys.modules.items()):
        if module_name.partition(".")[0] != package or vars(source).get(name) is not value:
            continue
        body = ast.parse(inspect.getsource(source)).body
        for statement, following in zip(body, body[1:]):
            defines = re.match(rf"{name}\b[^=]*=", ast.unparse(statement))
            if defines and isinstance(following, ast.Expr):
                return _first_paragraph(ast.literal_eval(following.value))
    raise ValueError(f"{module.__name__}.{name} needs a docstring under its assignment.")


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
