"""A policy as a file that runs without this project: ONNX, or nnabla's .nnp."""

from __future__ import annotations

import math
from pathlib import Path

import nnabla as nn
import nnabla.functions as F
import numpy as np

from nnabla_core import Engine, UserError, constant, save_nnp
from nnabla_core.graph import joined
from nnabla_core.io import save_onnx
from rl_agents.encoders import Encoder
from rl_agents.environments.actions import NestedActions, spans_of
from rl_agents.environments.observations import Observation, Part
from rl_agents.environments.spaces import LARGEST_FLOAT32, MASK, PREVIOUS_ACTION, Spaces
from rl_agents.networks import Actor

NO_CHOICE = -(2**31)
"""An ONNX file's integer action for an unusable observation. As an index, -1 would pass."""
_EXAMPLE_COUNT = 5


class Exporter:
    """Writes the encoder, the actor and the action scaling. Each method returns a summary."""

    def __init__(self, engine: Engine, actor: Actor, encoder: Encoder, spaces: Spaces) -> None:
        self._engine = engine
        self._actor = actor
        self._encoder = encoder
        self._spaces = spaces
        self._has_extras = spaces.parts != spaces.sensors

    def write_nnp(self, path: Path) -> str:
        """The encoder chooses the inputs, and the action's rows are flat."""
        actions = self._spaces.actions
        if isinstance(actions, NestedActions) or actions.kind == "mixed" or self._has_extras:
            raise UserError(
                "An .nnp file gives one Box or Discrete, with no mask or history. Export an .onnx."
            )
        if self._encoder.origins:
            raise UserError(
                f"{', '.join(self._encoder.origins)} lies too far from zero for the float32 inputs "
                "of an .nnp file. Export an .onnx file, which takes float64."
            )
        spans = self._spaces.spans()
        positions = np.concatenate([spans[part.name] for part in self._spaces.parts])
        inputs, features = self._encoder.exported(positions)
        action = actions.in_graph(self._actor(features))
        save_nnp(path, "policy", inputs, {"action": action}, self._engine)
        shapes = {name: x.shape[1:] for name, x in inputs.items()}
        return _described(shapes, {"action": action.shape[1:]})

    def write_onnx(self, path: Path, flat: bool) -> str:
        """Each part of the observation is an input, unless `flat`. Actions have their own shape.

        A row that `act` would refuse gives NaN, or NO_CHOICE for an integer.
        """
        spaces = self._spaces
        if flat and self._has_extras:
            raise UserError(
                "A flattened observation holds no mask or history. Leave flat=true out."
            )
        random = np.random.default_rng(0)
        given = [*spaces.sensors, *(part for part in spaces.parts if part.name == MASK)]
        rows = [
            {part.name: _example(part, random) for part in given} for _ in range(_EXAMPLE_COUNT)
        ]
        origins = self._encoder.origins
        history = None
        if flat:
            examples = {"observation": np.array([spaces.join(row) for row in rows])}
            origins = {"observation": self._flattened(origins)} if origins else {}
        else:
            examples = {part.name: _as_input(part, rows) for part in given}
        if spaces.history > 1:
            history = _History(spaces, origins)
            origins = {name: origin[-1] for name, origin in origins.items()}
            examples["memory"] = random.integers(2, size=(len(rows), history.size)).astype("f4")
        examples.update({name: examples[name] + origin for name, origin in origins.items()})

        def build(**inputs: nn.Variable) -> dict[str, nn.Variable]:
            if flat:
                parts = self._unflattened(inputs["observation"])
            else:
                parts = {part.name: _for_network(part, inputs[part.name]) for part in given}
            faults = sum(_faults(part, parts[part.name]) for part in spaces.sensors)
            if MASK in parts:
                faults += _wrong_sums(parts[MASK], spaces.actions.choices, most=spaces.action_size)
            if history is None:
                scores = self._actor(self._encoder.features(parts))
                return self._actions(scores, faults + _not_finite(scores))
            memory = inputs["memory"]
            stacks = history.stacks(parts, memory)
            scores = self._actor(self._encoder.features({**parts, **history.for_network(stacks)}))
            faults += _not_finite(scores) + _not_finite(memory)
            following = _unless(faults, history.memory(stacks, scores), memory)
            return {**self._actions(scores, faults), "next_memory": following}

        leaves = spaces.actions.leaves
        integers = [leaf.name for leaf in leaves if leaf.actions.choices]
        save_onnx(path, "policy", build, examples, self._engine, spaces.layouts, integers, origins)
        outputs = {leaf.name: leaf.actions.shape for leaf in leaves}
        if history is not None:
            outputs["next_memory"] = (history.size,)
        return _described({name: x.shape[1:] for name, x in examples.items()}, outputs)

    def _actions(self, scores: nn.Variable, faults: nn.Variable) -> dict[str, nn.Variable]:
        """An output for each leaf of the action space, with a sign in the rows that have faults."""
        outputs = {}
        for name, _, actions, span in self._spaces.actions.leaves:
            action = actions.in_graph(scores[:, span])
            sign = constant([[NO_CHOICE if actions.choices else np.nan]])
            action = _unless(faults, action, F.broadcast(sign, action.shape))
            outputs[name] = F.reshape(action, (action.shape[0], *actions.shape))
        return outputs

    def _flattened(self, origins: Observation) -> np.ndarray:
        flat = np.zeros(self._spaces.observation_size)
        spans = self._spaces.spans()
        for name, origin in origins.items():
            flat[spans[name]] = origin.ravel()
        return flat

    def _unflattened(self, flat: nn.Variable) -> dict[str, nn.Variable]:
        spans = self._spaces.spans()
        parts = {}
        for part in self._spaces.parts:
            columns = flat[:, spans[part.name].start : spans[part.name].stop]
            parts[part.name] = F.reshape(columns, (flat.shape[0], *part.network_shape))
        return parts


class _History:
    """`Spaces.with_history` as a graph, whose state passes through the caller as `memory`.

    A row of that is 1 once an episode has begun, then each sensor's older frames, then the actions.
    """

    def __init__(self, spaces: Spaces, origins: Observation) -> None:
        self._spaces = spaces
        self._origins = origins
        self._frame_sizes = {part.name: math.prod(part.network_shape) for part in spaces.sensors}
        older = [(spaces.history - 1) * size for size in self._frame_sizes.values()]
        self._spans = spans_of((1, *older, spaces.history * spaces.action_size))
        self.size = self._spans[-1].stop

    def stacks(self, parts: dict[str, nn.Variable], memory: nn.Variable) -> dict[str, nn.Variable]:
        """The history of each part as (batch, size), which ends with the newest of the `parts`."""
        has_begun, *pasts, actions = (memory[:, span] for span in self._spans)
        stacks = {PREVIOUS_ACTION: has_begun * actions}
        for name, past in zip(self._frame_sizes, pasts):
            newest = F.reshape(parts[name], (memory.shape[0], -1))
            first = joined([newest] * (self._spaces.history - 1))
            stacks[name] = joined([has_begun * past + (1 - has_begun) * first, newest])
        return stacks

    def for_network(self, stacks: dict[str, nn.Variable]) -> dict[str, nn.Variable]:
        """The stacks in their shapes. Each frame has lost the newest's origin, not its own."""
        parts = {}
        for part in (part for part in self._spaces.parts if part.name in stacks):
            parts[part.name] = F.reshape(stacks[part.name], (-1, *part.network_shape))
        for name, origin in self._origins.items():
            parts[name] = parts[name] + constant([origin[-1] - origin])
        return parts

    def memory(self, stacks: dict[str, nn.Variable], scores: nn.Variable) -> nn.Variable:
        """The memory for the next step, after the action of these scores."""
        actions = self._spaces.actions
        pieces = [F.constant(1, (scores.shape[0], 1))]
        pieces += [stacks[name][:, size:] for name, size in self._frame_sizes.items()]
        pieces.append(stacks[PREVIOUS_ACTION][:, actions.size :])
        continuous, *choices = spans_of((actions.continuous, *actions.choices))
        if actions.continuous:
            pieces.append(scores[:, continuous])
        for span, count in zip(choices, actions.choices):
            best = F.max(scores[:, span], axis=1, keepdims=True, only_index=True)
            pieces.append(F.equal_scalar(best - constant([range(count)]), 0))
        return joined(pieces)


def _example(part: Part, random: np.random.Generator) -> np.ndarray:
    if part.choices:
        return np.reshape([random.choice(allowed) for allowed in part.choices], part.shape)
    if part.name == MASK:
        return np.ones(part.shape, bool)
    if part.dtype.kind == "f":
        return np.asarray(random.standard_normal(part.shape), np.float32)
    limit = 256 if part.dtype == np.uint8 else 2
    return random.integers(limit, size=part.shape, dtype=part.dtype)


def _as_input(part: Part, rows: list[Observation]) -> np.ndarray:
    """A batch of this part, in which a single choice is a scalar, as Gymnasium gives it."""
    batch = np.array([row[part.name] for row in rows])
    return batch[:, 0] if part.choices and part.shape == (1,) else batch


def _for_network(part: Part, x: nn.Variable) -> nn.Variable:
    """`Part.for_network` as a graph."""
    if not part.choices:
        return x
    batch_size = x.shape[0]
    x = F.reshape(x, (batch_size, -1))
    one_hots = [
        F.equal_scalar(x[:, index : index + 1] - constant([allowed]), 0)
        for index, allowed in enumerate(part.choices)
    ]
    return joined(one_hots)


def _not_finite(x: nn.Variable) -> nn.Variable:
    """(batch, ...) -> (batch,), the number of entries that are NaN or infinite."""
    is_finite = F.less_equal_scalar(F.abs(x), LARGEST_FLOAT32)
    return F.sum(F.reshape(1 - is_finite, (x.shape[0], -1)), axis=1)


def _faults(part: Part, x: nn.Variable) -> nn.Variable:
    """(batch, *network_shape) -> (batch,), which is 0 for finite numbers and one-hot choices."""
    if not part.choices:
        return _not_finite(x)
    return _wrong_sums(x, tuple(map(len, part.choices)), most=1)


def _wrong_sums(x: nn.Variable, sizes: tuple[int, ...], most: int) -> nn.Variable:
    """(batch,), which is 0 where x holds only 0 and 1, with from 1 to `most` ones in each group."""
    groups = np.repeat(np.eye(len(sizes)), sizes, axis=0)
    ones = F.equal_scalar(x, 1)
    sums = F.affine(ones, constant(groups))
    strays = F.sum(1 - ones - F.equal_scalar(x, 0), axis=1)
    return strays + F.sum(F.less_scalar(sums, 1) + F.greater_scalar(sums, most), axis=1)


def _unless(faults: nn.Variable, usual: nn.Variable, otherwise: nn.Variable) -> nn.Variable:
    return F.where(F.equal_scalar(faults, 0), usual, otherwise)


def _described(*ends: dict[str, tuple[int, ...]]) -> str:
    """The inputs and the outputs, from the shapes of their rows."""
    takes, gives = (
        " and ".join(
            f"{name} ({', '.join(['batch', *map(str, row)])})" for name, row in end.items()
        )
        for end in ends
    )
    return f"from {takes} to {gives}"
