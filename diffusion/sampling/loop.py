"""The one sample loop. It compiles a sampler's move as a static step that assigns x."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, Callable, NamedTuple

import nnabla as nn
import nnabla.functions as F
import numpy as np

from diffusion.processes.process import NoiseLevel
from diffusion.samplers.sampler import Sampler, Transition
from diffusion.sampling.denoiser import Denoiser
from diffusion.sampling.plan import Plan
from diffusion.sampling.trace import MoveResult
from nnabla_core import Engine, Step, assign_all


class _CompiledMove(NamedTuple):
    """A sampler's move as a compiled step, with the noise and the network calls that it needs."""

    step: Callable[..., dict[str, Any]]
    noise_inputs: list[str]
    evaluations: int


class SampleLoop:
    """Runs one sampler on batches of one shape. Other noise levels compile nothing anew."""

    def __init__(
        self,
        engine: Engine,
        plan: Plan,
        shape: tuple[int, ...],
        make_denoiser: Callable[[], Denoiser],
        inputs: Mapping[str, nn.Variable],
    ) -> None:
        """`inputs` are the Variables that the denoiser builds on, such as the labels."""
        self._engine = engine
        self._make_denoiser = make_denoiser
        self._inputs = inputs
        self._state = engine.scope(f"loop{len(engine.scopes())}")
        self._x = self._state.buffer("x", np.zeros(shape))

        self._move = self._compile(plan.sampler.move, plan)
        self._last_move = self._move
        if type(plan.sampler).last_move is not Sampler.last_move:
            self._last_move = self._compile(plan.sampler.last_move, plan)
        self._blank_state = {name: np.zeros(shape, np.float32) for name in self._state.variables()}

    def run(
        self, plan: Plan, start: np.ndarray, inputs: Mapping[str, Any], noise: Iterator[np.ndarray]
    ) -> Iterator[MoveResult]:
        """Make the plan's moves, from the batch `start`. `noise` yields batches of normal noise."""
        self._engine.write({**self._blank_state, "x": start}, self._state)
        for index, row in enumerate(plan.rows()):
            move = self._last_move if index == len(plan) - 1 else self._move
            draws = {name: next(noise) for name in move.noise_inputs}
            outputs = move.step(row=row, **draws, **inputs)
            yield MoveResult(outputs["x"], outputs["x0"], move.evaluations)

    def _compile(self, move: Callable[..., nn.Variable], plan: Plan) -> _CompiledMove:
        x = self._x
        row = nn.Variable(plan.rows().shape[1:])
        numbers = [F.reshape(row[i : i + 1], (1,) * x.ndim) for i in range(row.size)]
        transition = Transition(
            start=NoiseLevel(*numbers[:2]),
            end=NoiseLevel(*numbers[2:4]),
            coefficients=dict(zip(plan.coefficients, numbers[4:])),
            shape=x.shape,
            memory=self._state / "memory",
        )
        denoiser = self._make_denoiser()
        moved = move(denoiser, x, transition)

        inputs = {"row": row, **transition.noise_inputs, **self._inputs}
        outputs = {"x": moved, "x0": denoiser.estimates[0].data if denoiser.estimates else moved}
        assigns = assign_all([(x, moved), *transition.assignments])
        step = self._engine.compile(Step("sample", inputs, outputs, assigns=[assigns]))
        return _CompiledMove(step, list(transition.noise_inputs), len(denoiser.estimates))
