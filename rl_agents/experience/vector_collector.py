"""Fill the replay buffer from a VectorEnv, as array work. Open episodes survive a resume."""

from __future__ import annotations

import zlib
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from nnabla_core.data import derived_seed
from rl_agents.environments.instance import LocalInstance
from rl_agents.environments.observations import Observation
from rl_agents.environments.spaces import LARGEST_FLOAT32, MASK
from rl_agents.environments.vector import Copies, VectorStep, View, info_of, numbers_of
from rl_agents.experience.buffer import ReplayBuffer
from rl_agents.experience.collector import Counts
from rl_agents.experience.statistics import EpisodeSummaries, EpisodeSummary

_STEPS_TO_RESEED = 1000


class _Played(NamedTuple):
    """A step of all copies, and which of them it is stored for, completes, or has broken."""

    before: Observation
    after: Observation
    step: VectorStep
    stored: np.ndarray
    completed: np.ndarray
    broken: np.ndarray
    episodes: list[EpisodeSummary]


class VectorCollector:
    """A `Collector` for the copies of one VectorEnv.

    They can be seeded only together, so a resume plays all their actions since then. To keep that
    short, they are seeded anew when all have ended at once, or else after 1,000 steps, as soon as
    each has ended an episode. That cuts the open episodes, without a terminal.
    """

    def __init__(
        self,
        instance: LocalInstance,
        copies: Copies,
        buffer: ReplayBuffer,
        seed: int,
        patience: int,
        time_limit: int | None,
    ) -> None:
        """The run ends once each copy has lost `patience` episodes in a row to a NaN."""
        self.buffer = buffer
        self.counts = Counts(patience * copies.count)
        self._copies = copies
        self._generators = instance.generators
        self._spaces = buffer.spaces
        self._seed = seed
        self._time_limit = time_limit or np.inf
        self._actions: list[np.ndarray] = []
        """All that were taken since the seeding."""
        self._checksum = 0
        """Of what those actions led to."""
        self._is_in_place = False

        self._seen: Observation = {}
        self._is_live = np.zeros(copies.count, bool)
        """The copies in an episode that is being stored. The others wait for their next."""
        self._has_ended = self._is_live.copy()
        self._summaries = EpisodeSummaries(copies.count)

    def prepare(self) -> list[int]:
        """Bring the copies to their episodes. Returns those whose episodes had to be cut."""
        cut = []
        if self._actions and not self._is_in_place:
            self._reset()
            for actions in self._actions:
                self._play(actions)
            self._is_in_place = self._present_checksum() == self._checksum
            if not self._is_in_place:
                cut = self._end_all()
                self.counts.note_cuts(len(cut), "is not deterministic given its seed")
        while not self._is_in_place:
            self.counts.check_patience()
            self._reset()
            self._is_in_place = bool(self._is_live.any())
            if not self._is_in_place:
                self._report(~self._is_live)
                self._end_all()
        self.counts.check_patience()
        return cut

    def observations(self) -> Observation:
        """What the copies see now. A copy that waits borrows the view of another, but its mask."""
        if self._is_live.all():
            return self._seen
        rows = np.where(self._is_live, np.arange(self._copies.count), self._is_live.argmax())
        return {name: x if name == MASK else x[rows] for name, x in self._seen.items()}

    def step(self, actions: np.ndarray) -> tuple[list[int], list[EpisodeSummary]]:
        """Step each copy. Returns the copies whose episodes ended, and the complete episodes."""
        actions = np.array(actions, np.float32)
        played = self._play(actions)
        self._actions.append(actions)
        self._checksum = self._present_checksum()
        self.counts["steps"] += 1
        if played.episodes:
            self.counts["faults_in_a_row"] = 0

        self._report(played.broken)
        self._end(played.broken)
        rows = np.flatnonzero(played.stored)
        self.buffer.add_rows(
            rows,
            {name: array[rows] for name, array in played.before.items()},
            actions[rows],
            played.step.reward[rows],
            {name: array[rows] for name, array in played.after.items()},
            played.step.terminated[rows],
        )
        is_long = len(self._actions) >= _STEPS_TO_RESEED and self._has_ended.all()
        if is_long or not self._is_live.any():
            return self._end_all(), played.episodes
        return self._end(played.completed | played.broken), played.episodes

    def is_between_episodes(self) -> bool:
        """Whether no copy is in the middle of an episode."""
        return not self._actions

    def lend(self, copy: int) -> None:
        """Hand the VectorEnv over for other use. `prepare` brings it back to its episodes."""
        self._is_in_place = False

    def save(self) -> dict[str, np.ndarray]:
        """The counters, and the actions since the seeding."""
        actions = np.array(self._actions, np.float32)
        return {**self.counts.save(), "actions": actions, "checksum": np.array(self._checksum)}

    def restore(self, saved: Mapping[str, np.ndarray]) -> None:
        """Take back what `save` gave. The environment is not touched until `prepare`."""
        self.counts.restore(saved)
        self._actions = list(np.array(saved["actions"]))
        self._checksum = int(saved["checksum"])

    def _reset(self) -> None:
        seed = derived_seed(self._seed, "episode", self.counts["episodes"])
        with self._generators:
            self._generators.seed(seed)
            view = self._copies.reset(seed)
        everyone = np.ones(self._copies.count, bool)
        self._seen = self._spaces.with_history(self._read(view, everyone), rows=everyone.shape)
        self._is_live = _are_finite(*self._seen.values())
        self._has_ended = ~self._is_live
        self._summaries.take(everyone)

    def _play(self, actions: np.ndarray) -> _Played:
        with self._generators:
            step = self._copies.step(self._spaces.to_environment(actions))
        before = self._seen
        seen = self._read(step.view, self._is_live & ~step.ended)
        after = self._spaces.with_history(seen, before, actions, step.ended.shape)
        stored = self._is_live & _are_finite(step.reward, actions, *after.values())
        broken = self._is_live & ~stored
        self._summaries.add(stored, step.reward, numbers_of(step.view.info, self._copies.count))
        completed = stored & (step.ended | (self._summaries.lengths >= self._time_limit))
        episodes = self._summaries.take(completed)
        self._summaries.take(broken)
        self._seen = after
        self._is_live = stored & ~completed
        self._has_ended |= ~self._is_live
        if self._is_live.any() and not self._is_live.all():
            self._restart_waiting()
        return _Played(before, after, step, stored, completed, broken, episodes)

    def _restart_waiting(self) -> None:
        with self._generators:
            fresh, view = self._copies.restart(~self._is_live)
        if fresh.any():
            first = self._spaces.with_history(self._read(view, fresh), rows=fresh.shape)
            self._seen = {
                name: np.where(fresh, first[name].T, x.T).T for name, x in self._seen.items()
            }
            self._is_live |= fresh & _are_finite(*first.values())

    def _read(self, view: View, acting: np.ndarray) -> Observation:
        """The view as checked arrays. The copies that are `acting` need a usable mask."""
        spaces = self._spaces
        seen = spaces.split(view.observation, self._copies.count)
        if spaces.mask is not None:
            masks = spaces.read_masks(view.info.get(spaces.mask), acting)
            if masks is None:
                each = (info_of(view.info, copy).get(spaces.mask) for copy in range(len(acting)))
                masks = np.array(list(map(spaces.read_mask, each, ~acting)))
            seen[MASK] = masks
        return seen

    def _present_checksum(self) -> int:
        arrays = [*self._seen.values(), self._summaries.returns]
        return zlib.crc32(b"".join(array.tobytes() for array in arrays))

    def _end(self, copies: np.ndarray) -> list[int]:
        ended = np.flatnonzero(copies).tolist()
        for copy in ended:
            self.buffer.end_episode(copy)
        return ended

    def _end_all(self) -> list[int]:
        self._actions = []
        self._is_in_place = False
        self.counts["episodes"] += 1
        return self._end(np.ones(self._copies.count, bool))

    def _report(self, copies: np.ndarray) -> None:
        for copy in np.flatnonzero(copies):
            self.counts.note_fault(f"value at step {self.counts['steps']} in copy {copy}")


def _are_finite(*arrays: np.ndarray) -> np.ndarray:
    """For each copy, whether all its numbers fit in float32."""
    fits = [(np.abs(x.reshape(len(x), -1)) <= LARGEST_FLOAT32).all(axis=1) for x in arrays]
    return np.all(fits, axis=0)
