"""Recorded episodes, from an .npz file or a Minari data set, as a replay buffer."""

from __future__ import annotations

import hashlib
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from nnabla_core import UserError
from nnabla_core.io import note_input, read_json
from rl_agents.environments.instance import plain_data
from rl_agents.environments.observations import Part
from rl_agents.environments.spaces import PREVIOUS_ACTION, Spaces, is_finite
from rl_agents.experience.buffer import NO_ROW, ReplayBuffer

Arrays = Mapping[str, np.ndarray]

_OTHER_NAMES = {  # D4RL's, and those of Gymnasium's step
    "terminations": ("terminals", "terminated"),
    "truncations": ("timeouts", "truncated"),
}


def read_demonstrations(path: Path, spaces: Spaces, for_hindsight: bool) -> ReplayBuffer:
    """A buffer that holds exactly these transitions. Their observations are single frames."""
    note_input(path)
    try:
        if path.is_dir():
            return _as_buffer(_read_minari(path), spaces, for_hindsight)
        if path.suffix.lower() != ".npz":
            raise ValueError("it is neither an .npz file nor the folder of a Minari data set.")
        with np.load(path) as arrays:  # an array that is not needed is never read
            return _as_buffer(arrays, spaces, for_hindsight)
    except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise UserError(f"Cannot use demonstrations.path={path}: {error}") from error


def fingerprint(buffer: ReplayBuffer) -> str:
    """A digest of a buffer's transitions, with floats rounded as their space declares them."""
    arrays = buffer.save()
    arrays.pop("infos", None)
    for part in buffer.spaces.parts:
        if arrays[part.name].dtype.kind == "f":
            dtype = part.dtype if part.dtype.kind == "f" else np.float32
            for name in (part.name, f"last_{part.name}"):
                arrays[name] = arrays[name].astype(dtype, copy=False)
    digest = hashlib.sha256()
    for array in arrays.values():
        digest.update(np.ascontiguousarray(array).data)
    return f"{len(buffer)} steps, {digest.hexdigest()[:16]}"


def _read_minari(folder: Path) -> Arrays:
    metadata = folder / "data" / "metadata.json"
    if not metadata.exists():
        raise ValueError("it has no data/metadata.json, as a Minari data set's folder does.")
    if not {"observation_space", "action_space"} <= read_json(metadata).keys():
        raise ValueError(
            "its metadata.json lacks observation_space or action_space, so Minari would import the "
            "code that its env_spec names. If you trust that, save the data set again with Minari."
        )
    try:
        import minari

        episodes = list(minari.MinariDataset(folder / "data").iterate_episodes())
    except ImportError as error:
        raise ValueError(f"it needs pip install 'minari[hdf5]' ({error})") from error
    pieces: dict[str, list[np.ndarray]] = {}
    for episode in episodes:
        steps = {
            **dict(_leaves("actions", episode.actions)),
            "rewards": episode.rewards,
            "terminations": episode.terminations,
            "truncations": episode.truncations,
        }
        for name, array in _leaves("infos", episode.infos or {}):  # the first is the reset's
            steps[name] = np.atleast_1d(array)[-len(episode.rewards) :]
        for name, array in steps.items():
            pieces.setdefault(name, []).append(array)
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


def _as_buffer(arrays: Arrays, spaces: Spaces, for_hindsight: bool) -> ReplayBuffer:
    if spaces.mask is not None:
        raise ValueError("it holds no masks. Use demonstrations.controller, or leave env.mask out.")
    rewards = _column(arrays, "rewards", ())
    count = len(rewards)
    actions = _actions(arrays, spaces, count)
    terminated = _column(arrays, _name_in(arrays, "terminations"), (), count).astype(bool)
    ends = terminated.copy()
    has_truncations = _name_in(arrays, "truncations") in arrays
    if has_truncations:
        ends |= _column(arrays, _name_in(arrays, "truncations"), (), count).astype(bool)
    ends[-1] = True

    before = {p.name: _observations(arrays, "observations", p, count) for p in spaces.sensors}
    rows = np.arange(count)
    if any(name.partition("/")[0] == "next_observations" for name in arrays):
        after = {
            p.name: _observations(arrays, "next_observations", p, count) for p in spaces.sensors
        }
        for name in after:  # where one step does not lead to the next, an episode has ended too
            differs = after[name][:-1] != before[name][1:]
            ends[:-1] |= differs.any(axis=tuple(range(1, differs.ndim)))
    else:
        if not (has_truncations or terminated[-1]):
            raise ValueError(
                "its episodes have no clear ends. Add truncations or next_observations."
            )
        if for_hindsight and terminated.any():
            raise ValueError(
                "hindsight needs the goals that its episodes ended at. Add next_observations."
            )
        # The next row has the next observation. A terminal step needs none. Any other last step
        # of an episode has none, and only serves the step before it.
        after = {name: array[np.where(ends, rows, rows + 1)] for name, array in before.items()}
        is_unusable = ends & ~terminated
        ends[:-1] |= is_unusable[1:]
        rows = rows[~is_unusable]
        if not len(rows):
            raise ValueError("each episode has one step, and no next observation.")

    if spaces.history > 1:
        before[PREVIOUS_ACTION] = np.roll(actions * ~ends[:, None], 1, axis=0).astype(np.float32)
        after[PREVIOUS_ACTION] = actions.astype(np.float32)
    buffer = ReplayBuffer(len(rows), spaces)
    buffer.restore(
        {
            **{name: array[rows] for name, array in before.items()},
            **{f"last_{name}": array[rows[ends[rows]]] for name, array in after.items()},
            "action": actions[rows],
            "reward": rewards[rows],
            "terminated": terminated[rows],
            "successor": np.where(ends[rows], NO_ROW, np.arange(1, len(rows) + 1)),
            "added": np.array(len(rows)),
            "latest": np.array([NO_ROW]),
        }
    )
    if for_hindsight:
        buffer.infos = _infos(arrays, rows, count)
    return buffer


def _actions(arrays: Arrays, spaces: Spaces, count: int) -> np.ndarray:
    pieces = []
    for leaf in spaces.actions.leaves:
        name = "/".join(["actions", *map(str, leaf.path)])
        pieces.append(
            leaf.actions.from_environment(_column(arrays, name, leaf.actions.shape, count))
        )
    return np.hstack(pieces)


def _name_in(arrays: Arrays, name: str) -> str:
    return next((other for other in _OTHER_NAMES[name] if other in arrays), name)


def _infos(arrays: Arrays, rows: np.ndarray, count: int) -> dict[int, dict[str, Any]]:
    """The info of each of these rows, by its position among them, from the arrays infos/KEY."""
    infos: dict[int, dict[str, Any]] = {}
    for name in (name for name in arrays if name.startswith("infos/")):
        _, *parents, key = name.split("/")
        values = np.atleast_1d(arrays[name])
        if len(values) != count:
            raise ValueError(f"'{name}' has {len(values)} rows, where {count} are needed.")
        for position, value in enumerate(values[rows]):
            info = infos.setdefault(position, {})
            for parent in parents:
                info = info.setdefault(parent, {})
            info[key] = plain_data(value)
    return infos


def _observations(arrays: Arrays, prefix: str, part: Part, count: int) -> np.ndarray:
    name = "/".join([prefix, *map(str, part.path)])
    array = _column(arrays, name, part.frame_shape, count)
    for values, allowed in zip(array.reshape(count, -1).T, part.choices):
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
