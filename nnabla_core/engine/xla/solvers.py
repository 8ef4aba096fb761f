"""A solver's update as a pure JAX function: clipping, then the optimiser's captured graph."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from nnabla_core.engine.program import Program, Update
from nnabla_core.engine.xla.elementwise import (
    Elementwise,
    IndexedProgram,
    NotElementwise,
    has_update_kernel,
    scalar_table,
)
from nnabla_core.engine.xla.lowering import Arrays, forward
from nnabla_core.engine.xla.target import cpu_kernels, without_barriers
from nnabla_core.engine.xla.value import Value, state_order

_SCALE = "scale"


def gradient_norm(gradients: Arrays) -> jax.Array:
    """The norm of all the gradients together."""
    if gradients and has_update_kernel():
        return jnp.sqrt(cpu_kernels().updates.sum_of_squares(list(gradients.values())))
    # Every update waits for this. As a dot product, it would be one serial chain of additions.
    return jnp.sqrt(sum((g * g).sum() for g in gradients.values()))


def apply_update(
    update: Update,
    state: Arrays,
    gradients: Arrays,
    rate: jax.Array,
    clock: jax.Array,
    wanted: jax.Array,
) -> Arrays:
    """The new parameters, optimiser state and update counts; the old ones unless it is `wanted`."""
    counts = state[update.counts] + np.isin(update.parameters, list(update.trained))
    changed = {update.counts: jax.lax.select(wanted, counts, state[update.counts])}
    parts = [_split(program) for program in update.programs]
    scalars = _scalars([scalar_part for scalar_part, _ in parts], rate, counts, clock)
    gradients, scale = _clipped(update, gradients)
    positions = {name: position for position, name in enumerate(update.parameters)}

    def operands(name: str) -> Arrays:
        old = {local: state[full] for local, full in update.assigned(name).items()}
        return {**old, "gradient": gradients[name]}

    def keep(name: str, new: Arrays) -> None:
        changed.update({full: new[local] for local, full in update.assigned(name).items()})

    for which, (_, program) in enumerate(parts):
        names = [name for name in gradients if update.trained[name] == which]
        if not names:
            continue
        formula = None if update.sparse else _as_formula(program, operands(names[0]), scale)
        if formula is None:
            # Under `jit`, an optimiser is traced once for each shape, and not for each parameter.
            move = jax.jit(partial(_move, program, update.sparse))
            for name in names:
                position = np.uint32(positions[name])
                keep(name, move(operands(name), scale, scalars[which], position, clock, wanted))
            continue
        given = {number: scalars[which][name] for name, number in program.inputs.items()}
        given.update({number: jnp.asarray(x) for number, x in program.constants.items()})
        columns = [
            scale if s == _SCALE else given[s] if isinstance(s, int) else s for s in formula.scalars
        ]
        results = cpu_kernels().updates.update(
            formula.code,
            formula.results,
            [[operands(name)[local] for local in formula.arrays] for name in names],
            scalar_table(columns, len(counts)),
            [positions[name] for name in names],
            wanted.astype(jnp.float32),
        )
        for name, arrays in zip(names, results):
            keep(name, dict(zip(program.assigns, arrays)))
    return changed


def _clipped(update: Update, gradients: Arrays) -> tuple[Arrays, jax.Array | None]:
    """The gradients, clipped by value; and the factor, if any, that then clips their norm."""
    if update.clip_value is not None:
        limit = update.clip_value
        gradients = {name: jnp.clip(g, -limit, limit) for name, g in gradients.items()}
    if update.clip_norm is None:
        return gradients, None
    return gradients, update.clip_norm / jnp.maximum(gradient_norm(gradients), update.clip_norm)


def _as_formula(program: Program, operands: Arrays, scale: jax.Array | None) -> Elementwise | None:
    """An optimiser's work on one parameter as code for the CPU's kernel, if that can do it."""
    if not has_update_kernel() or not operands["gradient"].size:
        return None
    shapes = {name: Value(x, state_order(x.ndim)).shape for name, x in operands.items()}
    if set(shapes.values()) != {shapes["gradient"]} or set(program.state) != set(operands):
        return None
    formula = Elementwise(IndexedProgram(program, shapes), shapes["gradient"])
    try:
        if scale is not None:
            formula.scale(program.state["gradient"], _SCALE)
        for name, number in program.assigns.items():
            formula.assign(name, number)
    except NotElementwise:
        return None
    known = {*program.inputs.values(), *program.constants}
    return formula if all(s in known for s in formula.scalars if isinstance(s, int)) else None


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
    input_shapes = {name: shapes[number] for name, number in passed.items()}
    nodes = tuple(array_nodes)
    return scalar_part, replace(program, nodes=nodes, inputs=passed, input_shapes=input_shapes)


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
    scale: jax.Array | None,
    scalars: Arrays,
    position: jax.Array,
    clock: jax.Array,
    wanted: jax.Array,
) -> Arrays:
    """The new values of one parameter and of its optimiser state. `old` has the gradient too."""
    gradient = old["gradient"] if scale is None else old["gradient"] * scale
    inputs = {
        name: jax.lax.dynamic_index_in_dim(rows, position, keepdims=False)
        for name, rows in scalars.items()
    }
    # If the optimiser draws noise, each parameter gets its own.
    clock = clock + position * np.array([0, 0, 1], np.uint32)
    with without_barriers():  # so that the whole update is one loop over the parameter
        _, (new, _) = forward(program, {**old, "gradient": gradient}, inputs, clock)
    within_a_row = [i for i, axis in enumerate(state_order(gradient.ndim)) if axis != 0]
    used = wanted & (gradient != 0).any(within_a_row, keepdims=True) if sparse else wanted
    return {
        name: jnp.where(used if value.shape == gradient.shape else wanted, value, old[name])
        for name, value in new.items()
    }
