"""Say whether the search beat chance."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from enas.spaces.space import Provenance
from nnabla_core import Table


class Retrained(NamedTuple):
    """The size and the accuracies of one retrained architecture."""

    parameters: int
    validation: float
    test: float


def comparison(
    found: Retrained, baseline: Sequence[Retrained], search: Provenance | None, test_images: int
) -> list[Table]:
    """The report's tables: the found architecture beside the random ones, with a verdict."""
    outcomes = {"searched" if search else "given": found}
    outcomes.update({f"random {number}": rival for number, rival in enumerate(baseline, 1)})
    rows = [
        [name, f"{o.parameters:,}", f"{o.validation:.2%}", f"{o.test:.2%}"]
        for name, o in outcomes.items()
    ]
    error = math.sqrt(found.test * (1 - found.test) / test_images)
    note = (
        f"{verdict(found.test, [rival.test for rival in baseline], error)} On {test_images:,} test "
        f"images, an accuracy has a standard error of {100 * error:.2f} points."
    )
    columns = ["Architecture", "Parameters", "Validation", "Test"]
    tables = [Table("Accuracy after retraining", columns, rows, note)]
    if search is not None:
        row = [f"{search.step:,}", f"{search.shared_weight_accuracy:.2%}"]
        note = "This only ranked the candidates: it does not measure the architecture."
        tables.append(Table("Accuracy with shared weights", ["Step", "Validation"], [row], note))
    return tables


def verdict(found: float, random: Sequence[float], error: float) -> str:
    """A sentence on whether the accuracy `found` beats those of the random architectures.

    `error` is the standard error of one accuracy. A few runs may agree more closely by luck.
    """
    if not random:
        return "No random architecture was retrained: set baseline.count to compare with chance."
    mean = statistics.mean(random)
    count = len(random)
    beaten = len([other for other in random if found > other])
    summary = (
        f"It beat {beaten} of {count} random architectures, and is {100 * abs(found - mean):.2f} "
        f"points {'above' if found > mean else 'below'} their mean."
    )
    if count < 2:
        return f"{summary} One is too few to tell that from chance."
    from scipy import stats  # slow to import

    # The interval in which one more random architecture would fall.
    spread = max(statistics.stdev(random), error)
    margin = stats.t.ppf(0.95, count - 1) * spread * math.sqrt(1 + 1 / count)
    if abs(found - mean) <= margin:
        return f"{summary} That is within their spread: it is not shown to beat chance."
    return f"{summary} That is {'better' if found > mean else 'worse'} than chance (p < 0.05)."
