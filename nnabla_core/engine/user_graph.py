"""Moved to engine.py."""

from nnabla_core.engine.engine import compile_graph  # noqa: F401
