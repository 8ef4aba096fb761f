"""Moved to program.py."""

from nnabla_core.engine.program import to_plain  # noqa: F401
