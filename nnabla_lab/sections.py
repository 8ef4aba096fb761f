"""Titled lists for a terminal."""

from __future__ import annotations

from collections.abc import Mapping


def print_section(title: str, rows: Mapping[str, str]) -> None:
    """Print a title, and under it each name beside its value. Without rows, print nothing."""
    if rows:
        print(title)
        width = max(map(len, rows))
        print("\n".join(f"  {name.ljust(width)}  {value}" for name, value in rows.items()))
