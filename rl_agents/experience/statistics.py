"""What the records say about episodes: return, length, success and the numbers in `info`."""

from __future__ import annotations

import math
from collections import defaultdict, deque
from collections.abc import Collection, Mapping, Sequence
from statistics import fmean

import numpy as np

from nnabla_core.io import warn
from rl_agents.environments.instance import Outcome

_SUCCESS_KEYS = ("is_success", "success")
MOST_INFO_KEYS = 16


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
        for key, value in outcome.numbers.items():
            if math.isfinite(value):
                self.final_info[key] = value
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


class EpisodeSummaries:
    """The running totals of an episode in each copy of a VectorEnv, as arrays."""

    def __init__(self, count: int) -> None:
        self.returns = np.zeros(count)
        self.lengths = np.zeros(count, np.int64)
        self._info: dict[str, np.ndarray] = defaultdict(lambda: np.zeros((3, count)))
        """For each key: the sums, the counts and the last values."""

    def add(self, copies: np.ndarray, rewards: np.ndarray, info: Mapping[str, np.ndarray]) -> None:
        """Count one step of the copies that are marked."""
        self.returns += np.where(copies, rewards, 0)
        self.lengths += copies
        for key, values in info.items():
            is_given = copies & np.isfinite(values)
            sums, counts, last = self._info[key]
            sums += np.where(is_given, values, 0)
            counts += is_given
            last[is_given] = values[is_given]

    def take(self, copies: np.ndarray) -> list[EpisodeSummary]:
        """The episodes of the copies that are marked, whose totals then start again."""
        episodes = []
        for copy in np.flatnonzero(copies):
            episode = EpisodeSummary()
            episode.total_reward = float(self.returns[copy])
            episode.length = int(self.lengths[copy])
            for key, totals in self._info.items():
                total, count, last = totals[:, copy].tolist()
                if count:
                    episode.final_info[key] = last
                    episode._info_sums[key] = total
                    episode._info_counts[key] = count
            episodes.append(episode)
        if episodes:
            for totals in (self.returns, self.lengths, *self._info.values()):
                totals[..., copies] = 0
        return episodes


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

    def add(self, *episodes: EpisodeSummary) -> None:
        """Count episodes that have ended."""
        for episode in episodes:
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
        has_room = key in self._info or len(self._info) < MOST_INFO_KEYS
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
            warn(f"Only {MOST_INFO_KEYS} keys of info are recorded. Choose them with watch.info.")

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
