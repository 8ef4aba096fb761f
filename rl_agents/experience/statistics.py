"""What the records say about episodes: return, length, success and the numbers in `info`."""

from __future__ import annotations

import math
from collections import defaultdict, deque
from collections.abc import Collection, Sequence
from statistics import fmean

import numpy as np

from nnabla_core.io import warn
from rl_agents.environments.instance import Outcome

_SUCCESS_KEYS = ("is_success", "success")
_MOST_INFO_KEYS = 16


class EpisodeSummary:
    """The running totals of one episode."""

    def __init__(self) -> None:
        self.total_reward = 0.0
        self.length = 0
        self.final_info: dict[str, float] = {}
        """The last value given for each key."""
        self._info_sums: dict[str, float] = defaultdict(float)
        self._info_counts: dict[str, int] = defaultdict(int)

    def add(self, outcome: Outcome) -> None:
        """Count one step."""
        self.total_reward += outcome.own_reward
        self.length += 1
        self.final_info.update(outcome.numbers)
        for key, value in outcome.numbers.items():
            self._info_sums[key] += value
            self._info_counts[key] += 1

    def mean_info(self, key: str) -> float:
        """The mean over the steps that gave this key."""
        return self._info_sums[key] / self._info_counts[key]

    @property
    def success(self) -> float:
        """The last `is_success` or `success` in info, or NaN if there was none."""
        given = (self.final_info[key] for key in _SUCCESS_KEYS if key in self.final_info)
        return next(given, math.nan)


def success_rate(successes: Collection[float]) -> float | None:
    """The share of successes, or None if no episode reports any. A silent episode has failed."""
    reported = [success for success in successes if not math.isnan(success)]
    return sum(reported) / len(successes) if reported else None


class RecentEpisodes:
    """Rolling means over the latest training episodes."""

    def __init__(self, window: int, info_keys: Sequence[str] | None) -> None:
        """With `info_keys` None, the first keys that appear are recorded."""
        self.metrics: dict[str, float] = {}
        self._chosen = info_keys
        self._results: deque[tuple[float, ...]] = deque(maxlen=window)
        """(return, length, success)"""
        self._info: dict[str, deque[tuple[float, float]]] = {}
        """For each key, (mean over an episode, final value)."""
        self._has_checked_keys = False

    def add(self, episode: EpisodeSummary) -> None:
        """Count an episode that has ended."""
        self._results.append((episode.total_reward, episode.length, episode.success))
        for key, final in episode.final_info.items():
            if self._is_recorded(key):
                values = self._info.setdefault(key, deque(maxlen=self._results.maxlen))
                values.append((episode.mean_info(key), final))
        self._check_keys(episode)
        self._update_metrics()

    def status(self) -> str:
        """The rolling means and the chosen info keys, for the progress line."""
        names = {
            "return": "return/rolling",
            "length": "length/rolling",
            "success": "success/rolling",
            **{key: f"info_{key}/final" for key in self._chosen or ()},
        }
        known = {label: self.metrics[name] for label, name in names.items() if name in self.metrics}
        return ", ".join(f"{label} {value:.4g}" for label, value in known.items())

    @property
    def is_full(self) -> bool:
        """Whether the rolling means cover a whole window."""
        return len(self._results) == self._results.maxlen

    def save(self) -> np.ndarray:
        """(episodes, 3). Info is left out: it may hold clock times, which never repeat."""
        return np.array(self._results, np.float64).reshape(-1, 3)

    def restore(self, saved: np.ndarray) -> None:
        """Take back what `save` gave."""
        self._results.extend(map(tuple, np.asarray(saved).tolist()))
        if self._results:
            self._update_metrics()

    def _is_recorded(self, key: str) -> bool:
        if self._chosen is not None:
            return key in self._chosen
        has_room = key in self._info or len(self._info) < _MOST_INFO_KEYS
        return has_room and key not in _SUCCESS_KEYS

    def _check_keys(self, episode: EpisodeSummary) -> None:
        if self._has_checked_keys:
            return
        self._has_checked_keys = True
        given = ", ".join(episode.final_info) or "none"
        missing = [key for key in self._chosen or () if key not in episode.final_info]
        if missing:
            warn(f"watch.info: the first episode gave no {', '.join(missing)}. It gave: {given}.")
        if self._chosen is None and episode.final_info.keys() - {*self._info, *_SUCCESS_KEYS}:
            warn(f"Only {_MOST_INFO_KEYS} keys of info are recorded. Choose them with watch.info.")

    def _update_metrics(self) -> None:
        returns, lengths, successes = zip(*self._results)
        self.metrics = {"return/rolling": fmean(returns), "length/rolling": fmean(lengths)}
        rate = success_rate(successes)
        if rate is not None:
            self.metrics["success/rolling"] = rate
        for key, values in self._info.items():
            means, finals = zip(*values)
            self.metrics[f"info_{key}/mean"] = fmean(means)
            self.metrics[f"info_{key}/final"] = fmean(finals)
