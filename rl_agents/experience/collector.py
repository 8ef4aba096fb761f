"""Step the training environments and fill the replay buffer. Open episodes survive a resume."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from nnabla_core import RunError
from nnabla_core.data import derived_seed
from nnabla_core.io import warn
from rl_agents.environments.instance import Instance, LocalInstance, Outcome
from rl_agents.environments.observations import Observation, stacked
from rl_agents.environments.spaces import is_finite
from rl_agents.experience.buffer import ReplayBuffer
from rl_agents.experience.statistics import EpisodeSummary

_MOST_WARNINGS = 10


@dataclass
class OpenEpisode:
    """An episode under way. Its seed and its actions can play it again."""

    seed: int
    actions: list[np.ndarray] = field(default_factory=list)
    summary: EpisodeSummary = field(default_factory=EpisodeSummary)
    observation: Observation | None = None
    """The latest observation; None while the environment is not at this point of this episode."""
    expected: np.ndarray | None = None
    """In that case, the flat observation that playing the actions again must lead to."""


class Counts(Counter):
    """A collector's counts of steps, episodes and trouble, and the warnings of that trouble."""

    def __init__(self, patience: int) -> None:
        """The run ends once `patience` episodes in a row have been lost to a NaN."""
        super().__init__(steps=0, episodes=0, faults=0, faults_in_a_row=0, cuts=0)
        self._patience = patience
        self._last_fault = ""

    def note_fault(self, what_and_where: str) -> None:
        """Count an episode that was lost to a NaN."""
        self.update(faults=1, faults_in_a_row=1)
        self._last_fault = f"The environment had a NaN or infinite {what_and_where}."
        if self["faults"] <= _MOST_WARNINGS:
            is_last = self["faults"] == _MOST_WARNINGS
            more = " Further ones are only counted, as skipped/environment." if is_last else ""
            warn(f"{self._last_fault} It was not stored, and a new episode begins.{more}")

    def note_cuts(self, count: int, why: str) -> None:
        """Count episodes that a resume could not bring back."""
        self["cuts"] += count
        warn(
            f"The environment {why}, so it cannot go on exactly where it was: {count} open "
            f"episode(s) cut at step {self['steps']}, and not marked terminal."
        )

    def check_patience(self) -> None:
        """End the run if too many episodes in a row have been lost."""
        if self["faults_in_a_row"] >= self._patience:
            self["faults_in_a_row"] = 0  # a resume, after the mending, starts afresh
            raise RunError(
                f"{self._last_fault} {self._patience} episodes in a row have ended so. Mend the "
                "environment, or raise run.max_skipped."
            )

    def metrics(self) -> dict[str, float]:
        """The counts of trouble, once there has been any."""
        names = {"skipped/environment": "faults", "cut_on_resume": "cuts"}
        return {name: float(self[n]) for name, n in names.items() if self[n]}

    def save(self) -> dict[str, np.ndarray]:
        """Each count as an array."""
        return {f"counts/{name}": np.array(count) for name, count in self.items()}

    def restore(self, saved: Mapping[str, np.ndarray]) -> None:
        """Take back what `save` gave."""
        for name in self:
            self[name] = int(saved[f"counts/{name}"])


class Collector:
    """Plays one episode at a time in each copy of the environment.

    An error from an environment leaves the episodes and the buffer as they were before that step.
    """

    def __init__(
        self,
        copies: Sequence[Instance],
        buffer: ReplayBuffer,
        seed: int,
        patience: int,
        may_replay: bool,
        keeps_info: bool,
    ) -> None:
        """The run ends once `patience` episodes in a row have been lost to a NaN."""
        self.copies = copies
        self.buffer = buffer
        self.seed = seed
        self.may_replay = may_replay
        self.keeps_info = keeps_info
        self.counts = Counts(patience)
        self.episodes = [self._new_episode() for _ in copies]
        self._wrapper_states = [copy.call(LocalInstance.wrapper_state) for copy in copies]

    def prepare(self) -> list[int]:
        """Bring each copy to its episode, by a reset and by playing its actions again.

        Returns the copies whose episodes had to be cut, because they did not play out as before.
        """
        interrupted = [i for i, episode in enumerate(self.episodes) if episode.expected is not None]
        cut = [copy for copy in interrupted if not self._play_again(copy)]
        for copy in interrupted:
            self.copies[copy].call(LocalInstance.restore_wrappers, self._wrapper_states[copy])
            self.episodes[copy].expected = None
        for copy in cut:
            self._replace_episode(copy)
        if cut:
            why = "is not deterministic given its seed" if self.may_replay else "runs in real time"
            self.counts.note_cuts(len(cut), why)
        while self._waiting():
            self.counts.check_patience()
            self._reset(self._waiting())
        return cut

    def observations(self) -> Observation:
        """What the copies see now, as one batch. Call `prepare` first."""
        return stacked([e.observation for e in self.episodes if e.observation is not None])

    def step(self, actions: np.ndarray) -> tuple[list[int], list[EpisodeSummary]]:
        """Step each copy. Returns the copies whose episodes ended, and the complete episodes."""
        actions = np.array(actions, np.float32)
        requests = [
            copy.request(LocalInstance.step, action, self.keeps_info)
            for copy, action in zip(self.copies, actions)
        ]
        outcomes = [request() for request in requests]
        self._wrapper_states = [outcome.wrapper_state for outcome in outcomes]

        self.counts["steps"] += 1
        over = []
        whole = []
        for copy, (action, outcome) in enumerate(zip(actions, outcomes)):
            if not self._store(copy, action, outcome):
                over.append(copy)
            elif outcome.ended:
                over.append(copy)
                whole.append(self.episodes[copy].summary)
                self.counts["faults_in_a_row"] = 0
        for copy in over:
            self._replace_episode(copy)
        return over, whole

    def is_between_episodes(self) -> bool:
        """Whether no copy is in the middle of an episode."""
        return not any(episode.actions for episode in self.episodes)

    def lend(self, copy: int) -> None:
        """Hand a copy over for other use. `prepare` brings it back to its episode."""
        episode = self.episodes[copy]
        episode.expected = self._flat_observation(episode)
        episode.observation = None

    def save(self) -> dict[str, np.ndarray]:
        """The counters, the open episodes and the state of the wrappers."""
        saved = self.counts.save()
        for copy, episode in enumerate(self.episodes):
            saved[f"actions/{copy}"] = np.array(episode.actions, np.float32)
        saved["seeds"] = np.array([episode.seed for episode in self.episodes], np.int64)
        saved["returns"] = np.array([episode.summary.total_reward for episode in self.episodes])
        saved["observations"] = np.array([self._flat_observation(e) for e in self.episodes])
        saved["wrappers"] = np.array(self._wrapper_states, np.float64)
        return saved

    def restore(self, saved: Mapping[str, np.ndarray]) -> None:
        """Take back what `save` gave. The environments are not touched until `prepare`."""
        saved = {name: np.array(array) for name, array in saved.items()}
        self.counts.restore(saved)
        self._wrapper_states = saved["wrappers"].tolist()
        for copy in range(len(self.copies)):
            episode = OpenEpisode(int(saved["seeds"][copy]), list(saved[f"actions/{copy}"]))
            episode.summary.total_reward = float(saved["returns"][copy])
            episode.expected = saved["observations"][copy]
            self.episodes[copy] = episode

    def _waiting(self) -> list[int]:
        return [copy for copy, episode in enumerate(self.episodes) if episode.observation is None]

    def _new_episode(self) -> OpenEpisode:
        episode = OpenEpisode(derived_seed(self.seed, "episode", self.counts["episodes"]))
        self.counts["episodes"] += 1
        return episode

    def _replace_episode(self, copy: int) -> None:
        self.buffer.end_episode(copy)
        self.episodes[copy] = self._new_episode()

    def _reset(self, copies: list[int]) -> None:
        requests = [
            self.copies[copy].request(LocalInstance.reset, self.episodes[copy].seed)
            for copy in copies
        ]
        for copy, observation in zip(copies, [request() for request in requests]):
            if is_finite(*observation.values()):
                self.episodes[copy].observation = observation
            else:
                self._report("observation after a reset", copy)
                self._replace_episode(copy)

    def _play_again(self, copy: int) -> bool:
        """Whether the episode played out as before. Without actions, it is left to `_reset`."""
        episode = self.episodes[copy]
        if not episode.actions:
            return True
        if not self.may_replay:
            return False
        summary = EpisodeSummary()
        self.copies[copy].reset(episode.seed)
        for action in episode.actions:
            outcome = self.copies[copy].step(action)
            if outcome.ended:
                return False
            summary.add(outcome)
        reached = self.buffer.spaces.join(outcome.observation)
        if not np.array_equal(reached, self._flat_observation(episode)):
            return False
        if summary.total_reward != episode.summary.total_reward:
            return False
        episode.observation = outcome.observation
        episode.summary = summary
        return True

    def _flat_observation(self, episode: OpenEpisode) -> np.ndarray:
        spaces = self.buffer.spaces
        if episode.actions and episode.observation is not None:
            return spaces.join(episode.observation)
        if episode.actions and episode.expected is not None:
            return episode.expected
        return np.zeros(spaces.observation_size, np.float32)

    def _store(self, copy: int, action: np.ndarray, outcome: Outcome) -> bool:
        """Whether the step was finite, and so has been stored."""
        checks = {
            "observation": is_finite(*outcome.observation.values()),
            "reward": is_finite(outcome.reward),
            "action": is_finite(action),
        }
        if not all(checks.values()):
            self._report(" and ".join(name for name, good in checks.items() if not good), copy)
            return False
        episode = self.episodes[copy]
        assert episode.observation is not None
        self.buffer.add(
            copy,
            episode.observation,
            action,
            outcome.reward,
            outcome.observation,
            outcome.terminated,
            outcome.info,
        )
        episode.actions.append(action)
        episode.summary.add(outcome)
        episode.observation = outcome.observation
        return True

    def _report(self, fault: str, copy: int) -> None:
        episode = self.episodes[copy]
        where = f" in copy {copy}" if len(self.copies) > 1 else ""
        self.counts.note_fault(
            f"{fault} at step {self.counts['steps']}{where} (episode seed {episode.seed}, after "
            f"{len(episode.actions)} good steps)"
        )
