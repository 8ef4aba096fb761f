"""`nnabla-lab presets`."""

from __future__ import annotations

import textwrap
from itertools import takewhile

from nnabla_core.config.files import PRESETS, preset_names


def presets() -> None:
    """List the presets, and what each is for."""
    names = preset_names()
    width = max(map(len, names)) + 2
    for name in names:
        lines = (PRESETS / f"{name}.yaml").read_text(encoding="utf-8").splitlines()
        comments = takewhile(lambda line: line.startswith("#"), lines)
        purpose = " ".join(line.lstrip("# ") for line in comments)
        text = textwrap.fill(
            purpose, 100, initial_indent=name.ljust(width), subsequent_indent=" " * width
        )
        print(text or name)
