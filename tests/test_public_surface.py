"""Public names, arguments, commands, keys and presets may be added to, and never removed.

To list additions: python -m tests.test_public_surface >> tests/public_surface.txt
"""

import inspect
import re

from nnabla_core import Config
from nnabla_core.config.fields import keys_of
from nnabla_core.config.files import preset_names
from scripts.write_api_docs import public_names
from tests.support import ROOT
from tests.trainers import PACKAGES, commands_of

PROMISED = set((ROOT / "tests" / "public_surface.txt").read_text().splitlines())


def arguments(name, function):
    """A line for each argument, with its position, so that more may follow it."""
    yield name
    parameters = [p for p in inspect.signature(function).parameters if p != "self"]
    yield from (f"{name} argument {index} {p}" for index, p in enumerate(parameters))


def members(name, thing):
    if inspect.isfunction(thing):
        yield from arguments(name, thing)
    elif not inspect.isclass(thing) or hasattr(thing, "__origin__") or issubclass(thing, Config):
        yield name
    else:
        own_constructor = inspect.isfunction(thing.__init__) and not getattr(
            thing, "_is_protocol", 0
        )
        yield from arguments(name, thing.__init__) if own_constructor else [name]
        for member, value in vars(thing).items():
            if not member.startswith("_") and inspect.isfunction(value):
                yield from arguments(f"{name}.{member}", value)
            elif not member.startswith("_") and isinstance(value, property):
                yield f"{name}.{member}"


def surface():
    for module, name, thing in public_names():
        yield from members(f"{module.__name__}.{name}", thing)
    for package in PACKAGES:
        for name, command in commands_of(package).items():
            yield from (
                f"python -m {package} {name} {key.name}" for key in keys_of(command.settings)
            )
    yield from (f"preset {name}" for name in preset_names())


def test_nothing_that_was_promised_is_gone():
    assert PROMISED - set(surface()) == set()


def test_everything_public_is_listed():
    assert set(surface()) - PROMISED == set()


def test_every_public_name_is_in_the_manual():
    words = {w for page in ROOT.glob("docs/*.md") for w in re.findall(r"\w+", page.read_text())}
    assert [name for _, name, _ in public_names() if name not in words] == []


if __name__ == "__main__":
    print("".join(f"{line}\n" for line in surface() if line not in PROMISED), end="")
