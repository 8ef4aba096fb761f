"""A policy as a file that runs without this project: ONNX, or nnabla's .nnp."""

from __future__ import annotations

import math
from pathlib import Path

import nnabla as nn
import nnabla.functions as F
import numpy as np

from nnabla_core import Engine, constant, save_nnp
from nnabla_core.graph import joined
from nnabla_core.io import save_onnx
from rl_agents.encoders import Encoder
from rl_agents.environments.observations import Observation, Part
from rl_agents.environments.spaces import Spaces
from rl_agents.networks.actors import Actor

_EXAMPLE_COUNT = 5


class Exporter:
    """Writes the encoder, the actor and the action scaling. Each method describes its file."""

    def __init__(self, engine: Engine, actor: Actor, encoder: Encoder, spaces: Spaces) -> None:
        self._engine = engine
        self._actor = actor
        self._encoder = encoder
        self._spaces = spaces

    def write_nnp(self, path: Path) -> str:
        """The encoder chooses the inputs, and the action's rows are flat."""
        inputs, features = self._encoder.exported()
        action = self._spaces.actions.in_graph(self._actor(features))
        save_nnp(path, "policy", inputs, {"action": action}, self._engine)
        return _described({name: x.shape[1:] for name, x in inputs.items()}, action.shape[1:])

    def write_onnx(self, path: Path, flat: bool) -> str:
        """Each part of the observation is an input, unless `flat`. Actions have their own shape."""
        spaces = self._spaces
        random = np.random.default_rng(0)
        rows = [
            {part.name: _example(part, random) for part in spaces.parts}
            for _ in range(_EXAMPLE_COUNT)
        ]
        if flat:
            examples = {"observation": np.array([spaces.join(row) for row in rows])}
        else:
            examples = {part.name: _as_input(part, rows) for part in spaces.parts}

        def build(**inputs: nn.Variable) -> dict[str, nn.Variable]:
            if flat:
                parts = self._unflattened(inputs["observation"])
            else:
                parts = {part.name: _for_network(part, inputs[part.name]) for part in spaces.parts}
            action = spaces.actions.in_graph(self._actor(self._encoder(parts)))
            return {"action": F.reshape(action, (action.shape[0], *spaces.actions.shape))}

        integers = ["action"] if spaces.actions.is_discrete else []
        save_onnx(path, "policy", build, examples, self._engine, spaces.layouts, integers)
        return _described({name: x.shape[1:] for name, x in examples.items()}, spaces.actions.shape)

    def _unflattened(self, flat: nn.Variable) -> dict[str, nn.Variable]:
        parts = {}
        start = 0
        for part in self._spaces.parts:
            end = start + math.prod(part.network_shape)
            parts[part.name] = F.reshape(flat[:, start:end], (flat.shape[0], *part.network_shape))
            start = end
        return parts


def _example(part: Part, random: np.random.Generator) -> np.ndarray:
    if part.choices:
        return np.array([random.choice(allowed) for allowed in part.choices])
    if part.dtype.kind == "f":
        return np.asarray(random.standard_normal(part.shape), np.float32)
    limit = 256 if part.dtype == np.uint8 else 2
    return random.integers(limit, size=part.shape, dtype=part.dtype)


def _as_input(part: Part, rows: list[Observation]) -> np.ndarray:
    """A batch of this part, in which a single choice is a scalar, as Gymnasium gives it."""
    batch = np.array([row[part.name] for row in rows])
    return batch[:, 0] if len(part.choices) == 1 else batch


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


def _described(inputs: dict[str, tuple[int, ...]], action: tuple[int, ...]) -> str:
    def batch_of(name: str, shape: tuple[int, ...]) -> str:
        return f"{name} ({', '.join(['batch', *map(str, shape)])})"

    takes = " and ".join(batch_of(name, shape) for name, shape in inputs.items())
    return f"from {takes} to {batch_of('action', action)}"
