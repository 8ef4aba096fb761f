"""Plain advice on an image model's training, from the scores of its evaluations so far."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

REMEDIES = {
    "memorising": "Use more pictures, train.mirror=true or a smaller network, or stop earlier.",
    "collapsed": "Start again with a lower learning rate or a larger train.batch_size.",
    "stalled": "More time alone will do little. Try a lower learning rate, or a larger network.",
    "worse": "Start again with a lower learning rate.",
    "improving": "A larger run.minutes or run.steps goes on from here.",
    "few samples": "Judge by eye, or raise it.",
}
_MANY_COPIES = 0.2
_LITTLE_VARIETY = 0.3
_WIDE_COVERAGE = 0.2
_NEAR_THE_FLOOR = 1.25  # times it
_ENOUGH_SAMPLES = 100
_GAIN = 0.05  # of the score, by which the last third of the evaluations must beat the rest
_RELAPSE = 1.5  # times the best score


def advise(
    remedies: Mapping[str, str],
    history: Mapping[str, Sequence[float]],
    coverage: float = 0.0,
    samples: int = _ENOUGH_SAMPLES,
    may_copy: bool = False,
) -> str:
    """The run's state in a word, the evidence for it, and what to try.

    `coverage` is the share of the training pictures that are the nearest to one of the samples.
    `samples` is how many each score was taken from. They `may_copy` if each was asked to be like a
    training picture, by that picture's outline or caption.
    """
    state, finding = _diagnosis(history, coverage, samples, may_copy)
    return f"{finding} {({**REMEDIES, **remedies}).get(state, '')}".strip()


def _diagnosis(
    history: Mapping[str, Sequence[float]], coverage: float, samples: int, may_copy: bool
) -> tuple[str, str]:
    name = "frechet" if "frechet/floor" in history else "swd"
    scores = history["frechet/generated" if name == "frechet" else "swd"]
    floor = history[f"{name}/floor"][-1]
    copies = history["copies"][-1]
    variety = history["variety"]
    recent = max(len(scores) // 3, 1)
    best_before = min(scores[:-recent], default=scores[-1])
    best_lately = min(scores[-recent:])
    is_improving = best_lately < (1 - _GAIN) * best_before

    # Among a handful of samples, a few that are nearly blank pass for copies by chance.
    many_copies = _MANY_COPIES if samples >= _ENOUGH_SAMPLES else 2 * _MANY_COPIES
    if copies > many_copies and not may_copy:
        return "memorising", f"Memorising: {copies:.0%} of the samples copy a training picture."
    # A young model's samples are all alike too, but their variety and their score are rising.
    is_young = len(scores) < 2 or (is_improving and variety[-1] > max(variety) / 2)
    if variety[-1] < _LITTLE_VARIETY and not is_young:
        # Samples of a small set that is known by heart repeat too, even if too blurred for copies.
        if coverage > _WIDE_COVERAGE and not may_copy:
            evidence = f"the samples repeat, and resemble {coverage:.0%} of the training pictures."
            return "memorising", f"Memorising: {evidence}"
        return "collapsed", f"Collapsed: the samples vary {variety[-1]:.0%} as much as real ones."
    if scores[-1] <= _NEAR_THE_FLOOR * floor:
        # Two handfuls of real pictures are so far apart that even a poor model reaches their score.
        if samples < _ENOUGH_SAMPLES:
            return "few samples", f"Too few samples to tell, with eval.samples={samples}."
        return "at the floor", f"At the floor: {name} sees no more to gain, so judge by eye."
    change = f"the best {name} is {best_lately:.4g} lately and {best_before:.4g} before"
    evidence = f"{change}, and real pictures score {floor:.4g}."
    if scores[-1] > _RELAPSE * min(scores) and len(scores) > 2:
        return "worse", f"Getting worse: {name} is {scores[-1]:.4g}, up from {min(scores):.4g}."
    if is_improving:
        return "improving", f"Still improving: {evidence}"
    if len(scores) < 4:
        return "early", "Too early to tell: a trend needs more evaluations."
    return "stalled", f"Stalled: {evidence}"
