"""What became of a script's graphs, by the lines that ran them."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from nnabla_core.engine.acceleration.checking import Check
from nnabla_core.engine.acceleration.payoff import Payoff

TOO_SMALL = "it is so small that nnabla is faster"


@dataclass(eq=False)
class Kind:
    """All the graphs with the same functions, arguments and shapes."""

    line: str
    """Where the first of them ran."""
    functions: int
    payoff: Payoff
    check: Check | None
    passes: int = 0
    compiled_passes: int = 0
    revealed_passes: int = 0
    """The compiled passes that nnabla had to repeat, for a backward pass of its own."""
    refusal: str | None = None
    """Why these graphs stay on nnabla from now on."""
    expected: dict[int, float] | None = None
    """By root, the gradients with which a backward pass followed the latest forward pass."""
    is_cleared: bool = False
    """Whether `clear_buffer` was given to that forward pass, or to the backward pass after it."""
    notes: dict[str, None] = field(default_factory=dict)

    def verdict(self) -> str:
        """Where the graphs ran, and why."""
        if self.compiled_passes:
            later = f", then left to nnabla: {self.refusal}" if self.refusal else ""
            return f"compiled{later}"
        if self.refusal is None and self.passes > 1:
            return "on nnabla: it is built anew for each pass, and is too small to repay that"
        return f"on nnabla: {self.refusal or 'it ran once'}"


def summary(kinds: Iterable[Kind], others: Iterable[str]) -> Iterator[str]:
    """A line for each place and verdict, with notes beneath it, and then the other lines."""
    groups: dict[tuple[str, str], list[Kind]] = defaultdict(list)
    for kind in kinds:
        groups[kind.line, kind.verdict()].append(kind)
    lines = []
    for (line, verdict), group in groups.items():
        passes = sum(kind.passes for kind in group)
        compiled = sum(kind.compiled_passes for kind in group)
        facts = [_counted(len(group), "graph")] if len(group) > 1 else []
        facts.append(_counted(sum(kind.functions for kind in group), "function"))
        facts.append(f"{compiled:,} of " * bool(compiled) + _counted(passes, "pass", "es"))
        lines.append(f"{line}: {verdict} ({', '.join(facts)})")
        lines += [f"  {note}" for note in dict.fromkeys(n for kind in group for n in kind.notes)]
        checks = [kind.check for kind in group if kind.check and kind.check.largest is not None]
        if checks:
            judgement = "more than" if any(check.has_failed for check in checks) else "within"
            largest = max(check.largest or 0 for check in checks)
            lines.append(
                f"  It differs from nnabla by at most {largest:.1e}: {judgement} rounding."
            )
    lines += others
    yield "nnabla-lab run:" if lines else "nnabla-lab run: the script ran no graph."
    for line in lines:
        yield "  " + line.replace(os.getcwd() + os.sep, "")


def _counted(count: int, noun: str, ending: str = "s") -> str:
    return f"{count:,} {noun}{ending * (count != 1)}"
