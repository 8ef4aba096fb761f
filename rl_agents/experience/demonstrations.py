"""Recorded episodes, from an .npz file or a Minari data set, as a replay buffer."""

from __future__ import annotations

import hashlib
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from nnabla_core import UserError
from nnabla_core.io import note_input
from rl_agents.environments.observations import Part
from rl_agents.environments.spaces import Spaces, is_finite
from rl_agents.experience.buffer import NO_ROW, ReplayBuffer

Arrays = Mapping[str, np.ndarray]

_D4RL_NAMES = {"terminals": "terminations", "timeouts": "truncations"}


def read_demonstrations(path: Path, spaces: Spaces, frames: int) -> ReplayBuffer:
    """A buffer that holds exactly these transitions. Their observations are single frames."""
    note_input(path)
    try:
        arrays = _read_minari(path) if path.is_dir() else _read_npz(path)
        return _as_buffer(arrays, spaces, frames)
    except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise UserError(f"Cannot use demonstrations.path={path}: {error}") from error


def fingerprint(buffer: ReplayBuffer) -> str:
    """A digest of all that a buffer holds."""
    digest = hashlib.sha256()
    for array in buffer.save().values():
        digest.update(np.ascontiguousarray(array).data)
    return f"{len(buffer)} steps, {digest.hexdigest()[:16]}"


def _read_npz(path: Path) -> Arrays:
    if path.suffix.lower() != ".npz":
        raise ValueError("it is neither an .npz file nor the folder of a Minari data set.")
    with np.load(path) as file:
        return {_D4RL_NAMES.get(name, name): file[name] for name in file}


def _read_minari(folder: Path) -> Arrays:
    if not (folder / "data" / "metadata.json").exists():
        raise ValueError("it has no data/metadata.json, as a Minari data set's folder does.")
    try:
        import minari

        episodes = list(minari.MinariDataset(folder / "data").iterate_episodes())
    except ImportError as error:
        raise ValueError(f"it needs pip install 'minari[hdf5]' ({error})") from error
    pieces: dict[str, list[np.ndarray]] = {}
    for episode in episodes:
        for name in ("actions", "rewards", "terminations", "truncations"):
            pieces.setdefault(name, []).append(getattr(episode, name))
        for name, array in _leaves("observations", episode.observations):  # one more than steps
            pieces.setdefault(name, []).append(array[:-1])
            pieces.setdefault(f"next_{name}", []).append(array[1:])
    return {name: np.concatenate(arrays) for name, arrays in pieces.items()}


def _leaves(name: str, value: Any) -> Iterator[tuple[str, np.ndarray]]:
    if isinstance(value, (dict, tuple)):
        for key, member in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(f"{name}/{key}", member)
    else:
        yield name, np.asarray(value)


def _as_buffer(arrays: Arrays, spaces: Spaces, frames: int) -> ReplayBuffer:
    rewards = _column(arrays, "rewards", ())
    count = len(rewards)
    actions = _column(arrays, "actions", spaces.actions.shape, count)
    terminated = _column(arrays, "terminations", (), count).astype(bool)
    ends = terminated.copy()
    if "truncations" in arrays:
        ends |= _column(arrays, "truncations", (), count).astype(bool)
    ends[-1] = True

    before = {}
    after = {}
    for part in spaces.parts:
        before[part.name] = _observations(arrays, "observations", part, frames, count)
        after[part.name] = _observations(arrays, "next_observations", part, frames, count)
        # Where one step does not lead to the next, an episode has ended too.
        differs = after[part.name][:-1] != before[part.name][1:]
        ends[:-1] |= differs.any(axis=tuple(range(1, differs.ndim)))

    buffer = ReplayBuffer(count, spaces, frames=frames)
    buffer.restore(
        {
            **before,
            **{f"last_{name}": array[ends] for name, array in after.items()},
            "action": spaces.actions.from_environment(actions),
            "reward": rewards,
            "terminated": terminated,
            "successor": np.where(ends, NO_ROW, np.arange(1, count + 1)),
            "added": np.array(count),
            "latest": np.array([NO_ROW]),
        }
    )
    return buffer


def _observations(arrays: Arrays, prefix: str, part: Part, frames: int, count: int) -> np.ndarray:
    name = "/".join([prefix, *map(str, part.path)])
    array = _column(arrays, name, part.frame_shape(frames), count)
    for values, allowed in zip(array.T, part.choices):
        if not np.isin(values, allowed).all():
            raise ValueError(f"'{name}' has values outside {allowed[0]} to {allowed[-1]}.")
    return part.typed(array)


def _column(
    arrays: Arrays, name: str, shape: tuple[int, ...], count: int | None = None
) -> np.ndarray:
    """A finite array of `count` rows of this shape. Axes of length 1 may differ."""
    if name not in arrays:
        raise ValueError(f"it has no array '{name}', only: {', '.join(arrays) or 'none'}.")
    array = np.atleast_1d(arrays[name])
    needed = (len(array) if count is None else count, *shape)
    if array.squeeze().shape != tuple(n for n in needed if n != 1):
        raise ValueError(f"'{name}' has shape {array.shape}, where {needed} is needed.")
    if not array.size or array.dtype.kind not in "biuf" or not is_finite(array):
        raise ValueError(f"'{name}' is empty, or holds something other than finite numbers.")
    return array.reshape(needed)
