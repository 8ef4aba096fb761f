"""best.h5: the weights of the best evaluation so far."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from pathlib import Path

from nnabla_core.config.comparison import differences
from nnabla_core.config.experiment import Experiment
from nnabla_core.io.progress import say, warn
from nnabla_core.run.checkpoint import Checkpoint, DamagedCheckpoint, read_checkpoint


def find_best(folder: Path, config: Experiment) -> tuple[Path, float]:
    """The file for the best weights under these eval settings, and the merit to beat.

    Scores from other settings are not comparable, so each has a file: best.h5, best-2.h5 and so on.
    """
    for path in _names(folder, "best"):
        if not path.exists():
            break
        try:
            best = read_checkpoint(path)
        except DamagedCheckpoint as error:
            warn(f"{error} The next evaluation will replace it.")
            break
        changed = _changed_score_keys(best, config)
        if not changed:
            return path, -math.inf if best.merit is None else best.merit
        say(f"{path.name} was scored with another {', '.join(changed)}, so it stays as it is.")
    return path, -math.inf


def set_aside_best(folder: Path) -> None:
    """Rename the best weights of a run that lost its checkpoints, and so starts again."""
    for path in itertools.takewhile(Path.exists, _names(folder, "best")):
        earlier = next(name for name in _names(folder, "earlier-best") if not name.exists())
        path.rename(earlier)
        warn(f"{path} is from before, and is now called {earlier.name}.")


def _names(folder: Path, stem: str) -> Iterator[Path]:
    yield folder / f"{stem}.h5"
    yield from (folder / f"{stem}-{number}.h5" for number in itertools.count(2))


def _changed_score_keys(best: Checkpoint, config: Experiment) -> list[str]:
    """An eval section may name the keys that alter no score, in a class variable `not_scored`."""
    harmless = [f"eval.{key}" for key in getattr(getattr(config, "eval", None), "not_scored", ())]
    keys = [difference.key for difference in differences(best.settings(type(config)), config)]
    return [key for key in keys if key.startswith("eval.") and key not in harmless]
