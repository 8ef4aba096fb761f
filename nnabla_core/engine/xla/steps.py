"""Whole iterations as pure JAX functions: gradients, updates, skips, and repeats."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any, Callable

import jax
import jax.numpy as jnp

from nnabla_core.engine.program import Program
from nnabla_core.engine.xla.lowering import Arrays, forward
from nnabla_core.engine.xla.precision import next_loss_scale
from nnabla_core.engine.xla.solvers import apply_update, gradient_norm
from nnabla_core.engine.xla.target import products_in


def run_iterations(
    programs: Sequence[Program],
    changing: Arrays,
    fixed: Arrays,
    inputs: Arrays,
    rates: jax.Array,
    clock: jax.Array,
) -> tuple[Arrays, list[Arrays]]:
    """One iteration for each row of `rates`. `clock` is the seed and the first iteration."""
    called_only_when_due = len(programs) == len(rates) == 1

    def one_iteration(carry: Any, given: Any) -> tuple[Any, None]:
        state, outputs = carry
        iteration, inputs, rates = given
        now = jnp.stack([clock[0], iteration, jnp.uint32(0)])
        latest = []
        for program, rate, previous in zip(programs, rates, outputs):
            run = partial(_run_program, program, {**fixed, **state}, inputs, rate, now)
            with products_in(program.precision):
                if program.every == 1 or called_only_when_due:
                    changed, result = run()
                else:
                    idle = ({name: state[name] for name in program.written()}, previous)
                    due = iteration % program.every == 0
                    changed, result = jax.lax.cond(due, run, partial(tuple, idle))
            state = {**state, **changed}
            latest.append(result)
        return (state, latest), None

    blank = [{n: jnp.zeros(s) for n, s in p.output_shapes.items()} for p in programs]
    timeline = (clock[1] + jnp.arange(len(rates), dtype=jnp.uint32), inputs, rates)
    if len(rates) == 1:
        return one_iteration((changing, blank), jax.tree.map(lambda x: x[0], timeline))[0]
    return jax.lax.scan(one_iteration, (changing, blank), timeline)[0]


def _run_program(
    program: Program, state: Arrays, inputs: Arrays, rate: jax.Array, clock: jax.Array
) -> tuple[Arrays, Arrays]:
    """(the state that the step changes, its outputs)."""
    if program.update is None:
        return forward(program, state, inputs, clock)[1]
    scale = state[program.loss_scale][0] if program.loss_scale else 1.0

    def scaled_loss(parameters: Arrays, inputs: Arrays, clock: jax.Array) -> tuple[jax.Array, Any]:
        loss, rest = forward(program, {**state, **parameters}, inputs, clock)
        return loss * scale, rest

    parameters = {name: state[name] for name in program.update.trained}
    differentiated = partial(jax.value_and_grad(scaled_loss, has_aux=True), parameters)
    (loss, (changed, outputs)), gradients = _averaged(differentiated, program, inputs, clock)
    if program.loss_scale:
        gradients = {name: gradient / scale for name, gradient in gradients.items()}

    finite = jnp.isfinite(loss) & jnp.isfinite(gradient_norm(gradients))
    changed = {name: jax.lax.select(finite, new, state[name]) for name, new in changed.items()}
    # As in nnabla, a parameter that the forward pass assigned is trained on from its new value.
    current = {**state, **changed}
    changed.update(apply_update(program.update, current, gradients, rate, clock, finite))
    runs, skipped, in_a_row = state[program.health]
    if_finite = jnp.stack([runs + 1, skipped, 0])
    if_skipped = jnp.stack([runs + 1, skipped + 1, in_a_row + 1])
    changed[program.health] = jnp.where(finite, if_finite, if_skipped)
    if program.loss_scale:
        changed[program.loss_scale] = next_loss_scale(state[program.loss_scale], finite)
    return changed, outputs


def _averaged(
    function: Callable[[Arrays, jax.Array], Any], program: Program, inputs: Arrays, clock: jax.Array
) -> Any:
    """The mean of all that `function` gives, over the parts of the batch, one part at a time."""
    if program.parts == 1:
        return function(inputs, clock)

    def on_part(part: jax.Array) -> Any:
        # Every k-th example, so that each device has its share of each part.
        given = {name: inputs[name] for name in program.inputs}
        rows = {
            n: x.reshape(-1, program.parts, *x.shape[1:])[:, part]
            for n, x in given.items()
            if x.ndim
        }
        return function({**given, **rows}, clock.at[2].set(part))

    def add(total: Any, part: jax.Array) -> tuple[Any, None]:
        return jax.tree.map(jnp.add, total, on_part(part)), None

    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(on_part, jnp.uint32(0)))
    total, _ = jax.lax.scan(add, zeros, jnp.arange(program.parts, dtype=jnp.uint32))
    return jax.tree.map(lambda x: x / program.parts, total)
