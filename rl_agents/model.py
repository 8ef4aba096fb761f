"""A trained actor, ready to act in its environment's own units."""

from __future__ import annotations

import os
import threading
from pathlib import Path
from typing import Any

import numpy as np

from nnabla_core import Engine, Trained, UserError, open_checkpoint
from nnabla_core.io import check_output, say
from nnabla_core.run import Inference
from rl_agents.algorithms import ALGORITHMS
from rl_agents.algorithms.base import Networks
from rl_agents.config import AgentConfig
from rl_agents.encoders import Encoder
from rl_agents.environments.observations import Observation
from rl_agents.environments.spaces import MASK, Spaces, is_finite
from rl_agents.exporting import Exporter
from rl_agents.networks import Actor


class Policy(Trained):
    """A trained agent, as `load` returns it. Acting is deterministic."""

    def __init__(
        self,
        engine: Engine,
        actor: Actor,
        encoder: Encoder,
        spaces: Spaces,
        config: AgentConfig,
    ) -> None:
        self.engine = engine
        self.spaces = spaces
        self.config = config
        self._actor = actor
        self._encoder = encoder
        self._memory = threading.local()
        self._act = Inference(
            engine,
            "act",
            lambda **observation: {"action": actor(encoder.features(observation))},
            inputs={part.name: part.network_shape for part in spaces.parts},
            batch_size=1,
        )

    def act(self, observation: Any, mask: Any = None) -> Any:
        """The action for one observation, as the environment gives and takes them.

        An array of several observations from a Box gives an array of actions. A policy that was
        trained with env.mask needs that entry of info as `mask`. One with env.history
        remembers, for each thread and row, what it has seen and done since `reset`.
        """
        is_batch = self.spaces.is_batch(observation)
        rows = [self.spaces.split(one) for one in (observation if is_batch else [observation])]
        if not all(is_finite(*row.values()) for row in rows):
            raise UserError(f"The observation {observation!r:.120} holds NaN or infinity.")
        if self.spaces.mask is not None:
            masks = mask if is_batch and mask is not None else [mask]
            if len(masks) != len(rows):
                raise UserError(f"{len(rows)} observations need as many masks, not {len(masks)}.")
            for row, one in zip(rows, masks):
                row[MASK] = self.spaces.read_mask(one)
        elif mask is not None:
            raise UserError("This policy takes no mask, because it was trained without env.mask.")
        spaces = self.spaces
        pasts = getattr(self._memory, "pasts", None) or [(None, None)] * len(rows)
        if len(pasts) != len(rows):
            raise UserError(
                f"The policy remembers {len(pasts)} episode(s). Call reset() for {len(rows)}."
            )
        rows = [spaces.with_history(row, *past) for row, past in zip(rows, pasts)]
        actions = np.reshape([self.flat_action(row) for row in rows], (-1, spaces.action_size))
        if spaces.history > 1 and rows:
            self._memory.pasts = list(zip(rows, spaces.legal(actions)))
        return spaces.to_environment(actions if is_batch else actions[0])

    def reset(self) -> None:
        """Forget this thread's history. Call it before each episode, if env.history is set."""
        self._memory.pasts = None

    def flat_action(self, observation: Observation) -> np.ndarray:
        """The parts of one observation -> a flat action in [-1, 1], or the score of each choice."""
        arrays = self._encoder.arrays(observation)
        return self._act(**{name: array[None] for name, array in arrays.items()})["action"][0]

    def export(self, path: str | os.PathLike[str], flat: bool = False) -> None:
        """Write an .onnx or an .nnp file, from observations to actions in the environment's units.

        With `flat`, an ONNX file takes flattened observations, as an .nnp does.
        """
        path = Path(path)
        if path.suffix not in (".onnx", ".nnp"):
            raise UserError(f"out={path} must end in .nnp or .onnx.")
        check_output(path, is_file=True)
        exporter = Exporter(self.engine, self._actor, self._encoder, self.spaces)
        is_onnx = path.suffix == ".onnx"
        description = exporter.write_onnx(path, flat) if is_onnx else exporter.write_nnp(path)
        say(f"Wrote {path}: the network 'policy', {description}.")


def load(run: str | os.PathLike[str], engine: str = "auto", device: str = "auto") -> Policy:
    """The last policy of a run's folder, or that of one file, such as RUN/best.h5.

    The environment is not made, so its code need not be installed. For an algorithm or an
    encoder of your own, import its module first.
    """
    checkpoint = open_checkpoint(run, AgentConfig.kind)
    config = checkpoint.settings(AgentConfig)
    spaces = Spaces.from_facts(checkpoint.facts)
    own_engine = Engine(engine, device)
    own_engine.detach_variables()
    networks = Networks(own_engine, spaces, config.model)
    actor = ALGORITHMS.build(config.algorithm, networks).actor
    for scope in own_engine.scopes():
        # Of the critics' scope, only the encoder has been built.
        needed = own_engine.shapes(scope)
        weights = checkpoint.weights(scope.name)
        own_engine.write({name: weights[name] for name in weights if name in needed}, scope)
    networks.encoder.read_origins(own_engine.read())
    return Policy(own_engine, actor, networks.encoder, spaces, config)
