"""Write docs/configuration.md from the config models. `make docs` runs this."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

from nnabla_core import Experiment
from nnabla_core.config.listing import Key, keys_of
from nnabla_lab.packages import PACKAGES

PAGE = Path(__file__).resolve().parents[1] / "docs" / "configuration.md"
INTRODUCTION = """\
# Configuration

Every key of every command. `make docs` writes this page from the config models, as `--help` is.
[Settings](settings.md) says how to give the keys.

## Keys of every trainer

A trainer's own table lists one of these again only if its default differs.
"""


def table(keys: Iterable[Key]) -> str:
    """A Markdown table of keys."""
    rows = ["| Key | Default | Meaning |", "|---|---|---|"]
    for key in keys:
        owners = f"{', '.join(key.variants)}: " if key.variants else ""
        choices = f" One of {', '.join(f'`{c}`' for c in key.choices)}." if key.choices else ""
        meaning = key.meaning.replace("|", r"\|").replace("<", "&lt;")
        rows.append(f"| `{key.name}` | `{key.default_text}` | {owners}{meaning}{choices} |")
    return "\n".join(rows)


def page() -> str:
    """The text of the page."""
    shared = list(keys_of(Experiment))
    parts = [INTRODUCTION, table(shared), ""]
    for word, package in PACKAGES.items():
        for name, command in package.commands.items():
            own = (key for key in keys_of(command.settings) if key not in shared)
            usage = f"`nnabla-lab {word} {name} {command.usage}`"
            parts += [f"## {word} {name}\n\n{usage}: {command.summary}\n", table(own), ""]
    return "\n".join(parts)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
