"""Say whether the search beat chance."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from scipy import stats

from enas.architectures import Provenance
from nnabla_core.run.results import Table


class Outcome(NamedTuple):
    parameters: int
    validation: float
    test: float


def comparison(
    found: Outcome, baseline: Sequence[Outcome], search: Provenance | None, test_images: int
) -> list[Table]:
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
        note = "This chose the architecture among the candidates. It is no result."
        tables.append(Table("Accuracy with shared weights", ["Step", "Validation"], [row], note))
    return tables


def verdict(found: float, random: Sequence[float], error: float) -> str:
    """`error` is that of one accuracy. A few runs may agree more closely than that by luck."""
    if not random:
        return "No random architecture was retrained: set baseline.count to compare with chance."
    mean, count = statistics.mean(random), len(random)
    beaten = sum(found > other for other in random)
    summary = (
        f"It beat {beaten} of {count} random architectures, and is {100 * abs(found - mean):.2f} "
        f"points {'above' if found > mean else 'below'} their mean."
    )
    if count < 2:
        return f"{summary} One is too few to tell that from chance."
    # The interval in which one more random architecture would fall.
    spread = max(statistics.stdev(random), error)
    margin = stats.t.ppf(0.95, count - 1) * spread * math.sqrt(1 + 1 / count)
    if abs(found - mean) <= margin:
        return f"{summary} That is within their spread: it is not shown to beat chance."
    return f"{summary} That is {'better' if found > mean else 'worse'} than chance (p < 0.05)."
