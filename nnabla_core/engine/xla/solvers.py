"""A solver's update as a pure JAX function: clipping, then the optimiser's captured graph."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from nnabla_core.engine.program import Program, Update
from nnabla_core.engine.xla.lowering import Arrays, forward
from nnabla_core.engine.xla.target import without_barriers
from nnabla_core.engine.xla.value import state_order


def gradient_norm(gradients: Arrays) -> jax.Array:
    """The norm of all the gradients together."""
    # Every update waits for this. As a dot product, it would be one serial chain of additions.
    return jnp.sqrt(sum((g * g).sum() for g in gradients.values()))


def apply_update(
    update: Update, state: Arrays, gradients: Arrays, rate: jax.Array, clock: jax.Array
) -> Arrays:
    """The new parameters, optimiser state and update counts."""
    counts = state[update.counts] + np.isin(update.parameters, list(update.trained))
    changed = {update.counts: counts}
    parts = [_split(program) for program in update.programs]
    scalars = _scalars([scalar_part for scalar_part, _ in parts], rate, counts, clock)
    # Under `jit`, an optimiser is traced once for each shape, and not for each parameter.
    moves = [jax.jit(partial(_move, array_part, update.sparse)) for _, array_part in parts]
    for name, gradient in _clipped(update, gradients).items():
        which = update.trained[name]
        names = update.assigned(name)
        old = {local: state[full] for local, full in names.items()}
        position = np.uint32(update.parameters.index(name))
        new = moves[which](old, gradient, scalars[which], position, clock)
        changed.update({full: new[local] for local, full in names.items()})
    return changed


def _clipped(update: Update, gradients: Arrays) -> Arrays:
    if update.clip_value is not None:
        limit = update.clip_value
        gradients = {name: jnp.clip(g, -limit, limit) for name, g in gradients.items()}
    if update.clip_norm is not None:
        scale = update.clip_norm / jnp.maximum(gradient_norm(gradients), update.clip_norm)
        gradients = {name: g * scale for name, g in gradients.items()}
    return gradients


def _split(program: Program) -> tuple[Program, Program]:
    """(the part that depends on the rate and the count alone, the rest).

    The first, such as a bias correction, can then run for all parameters at once. Otherwise XLA
    would compile and call several tiny loops for each parameter.
    """
    shapes = {number: program.input_shapes[name] for name, number in program.inputs.items()}
    scalar_nodes = []
    array_nodes = []
    for node in program.nodes:
        gives_scalars = all(np.prod(shape) == 1 for shape in node.shapes)
        if node.inputs and gives_scalars and shapes.keys() >= set(node.inputs):
            scalar_nodes.append(node)
            shapes.update(zip(node.outputs, node.shapes))
        else:
            array_nodes.append(node)
    used = {number for node in array_nodes for number in node.inputs}
    used.update(program.assigns.values())
    passed = {str(number): number for number in shapes if number in used}
    scalar_part = replace(
        program, nodes=tuple(scalar_nodes), state={}, constants={}, outputs=passed, assigns={}
    )
    return scalar_part, replace(program, nodes=tuple(array_nodes), inputs=passed)


def _scalars(
    programs: list[Program], rate: jax.Array, counts: jax.Array, clock: jax.Array
) -> list[Arrays]:
    """Each program's outputs, with a row for each count. Equal programs run once."""

    def for_one_count(program: Program, count: jax.Array) -> Arrays:
        shape = program.input_shapes["count"]
        inputs = {"rate": rate.reshape(shape), "count": count.reshape(shape)}
        _, (_, outputs) = forward(program, {}, inputs, clock)
        return outputs

    counts = jnp.maximum(counts, 1).astype(jnp.float32)  # a count is 0 only where it is not used
    results: dict[str, Arrays] = {}
    texts = [repr((p.input_shapes, p.outputs, p.nodes)) for p in programs]
    for text, program in zip(texts, programs):
        if text not in results:
            results[text] = jax.vmap(partial(for_one_count, program))(counts)
    return [results[text] for text in texts]


def _move(
    program: Program,
    sparse: bool,
    old: Arrays,
    gradient: jax.Array,
    scalars: Arrays,
    position: jax.Array,
    clock: jax.Array,
) -> Arrays:
    """The new values of one parameter and of its optimiser state."""
    inputs = {
        name: jax.lax.dynamic_index_in_dim(rows, position, keepdims=False)
        for name, rows in scalars.items()
    }
    # If the optimiser draws noise, each parameter gets its own.
    clock = clock + position * np.array([0, 0, 1], np.uint32)
    with without_barriers():  # so that the whole update is one loop over the parameter
        _, (new, _) = forward(program, {**old, "gradient": gradient}, inputs, clock)
    if not sparse:
        return new
    within_a_row = [i for i, axis in enumerate(state_order(gradient.ndim)) if axis != 0]
    used = (gradient != 0).any(within_a_row, keepdims=True)
    return {
        name: jnp.where(used, value, old[name]) if value.shape == gradient.shape else value
        for name, value in new.items()
    }
