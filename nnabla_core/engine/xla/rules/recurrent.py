"""nnabla's whole-sequence RNN, LSTM and GRU. Cells made from other functions need no rule."""

from __future__ import annotations

from functools import partial
from typing import Any, Callable

import jax
import jax.numpy as jnp
from jax.nn import sigmoid

from nnabla_core.engine.xla.rules.table import Call, array_rule

Hidden = tuple[jax.Array, ...]
Cell = Callable[[jax.Array, jax.Array, Hidden, jax.Array], Hidden]


def _gates(w: jax.Array, b: jax.Array, x: jax.Array, h: jax.Array) -> jax.Array:
    """(gates, batch, width), before their activations. w is (gates, width, inputs + width)."""
    return jnp.einsum("bi,ghi->gbh", jnp.concatenate([x, h], 1), w) + b[:, None]


def _lstm(w: jax.Array, b: jax.Array, hidden: Hidden, x: jax.Array) -> Hidden:
    h, cell = hidden
    input_gate, forget_gate, candidate, output_gate = _gates(w, b, x, h)
    cell = sigmoid(forget_gate) * cell + sigmoid(input_gate) * jnp.tanh(candidate)
    return sigmoid(output_gate) * jnp.tanh(cell), cell


def _gru(w: jax.Array, b: jax.Array, hidden: Hidden, x: jax.Array) -> Hidden:
    (h,) = hidden
    width = x.shape[1]
    reset, update = sigmoid(_gates(w[:2], b[:2], x, h))
    from_input = x @ w[2, :, :width].T + b[2]
    from_state = h @ w[2, :, width:].T + b[3]
    candidate = jnp.tanh(from_input + reset * from_state)
    return ((1 - update) * candidate + update * h,)


def _rnn(activation: Any, w: jax.Array, b: jax.Array, hidden: Hidden, x: jax.Array) -> Hidden:
    return (activation(_gates(w[None], b[None], x, hidden[0])[0]),)


def _scan(
    cell: Cell, w: jax.Array, b: jax.Array, start: Hidden, xs: jax.Array, backward: bool
) -> tuple[Hidden, jax.Array]:
    """Run a cell over a sequence. Gives its last state, and its output at each step."""

    def advance(hidden: Hidden, x: jax.Array) -> tuple[Hidden, jax.Array]:
        hidden = cell(w, b, hidden, x)
        return hidden, hidden[0]

    return jax.lax.scan(advance, start, xs, reverse=backward)


@array_rule("RNN", "LSTM", "GRU")
def recurrent(
    call: Call,
    *inputs: jax.Array,
    num_layers: int,
    dropout: float,
    bidirectional: bool,
    training: bool,
    nonlinearity: str = "tanh",
) -> list[jax.Array]:
    """The inputs are (steps, batch, width), the starting states, the weights and the biases."""
    directions = 2 if bidirectional else 1
    activation = jnp.tanh if nonlinearity == "tanh" else jax.nn.relu
    cells: dict[str, Cell] = {"RNN": partial(_rnn, activation), "LSTM": _lstm, "GRU": _gru}

    xs, *rest = inputs
    state_count = 2 if call.function == "LSTM" else 1
    starts = [rest.pop(0) for _ in range(state_count)]
    weights = [rest.pop(0)]  # the first layer's are apart, because its input has another width
    if num_layers > 1:
        weights.extend(rest.pop(0))
    gate_axis = () if call.function == "RNN" else (4,)
    width = starts[0].shape[-1]
    biases = rest[0] if rest else jnp.zeros((num_layers, directions, *gate_axis, width))

    ends = []
    for layer in range(num_layers):
        passes = []
        for side in range(directions):
            start = tuple(state[layer, side] for state in starts)
            w = weights[layer][side]
            b = biases[layer, side]
            end, ys = _scan(cells[call.function], w, b, start, xs, backward=side == 1)
            ends.append(end)
            passes.append(ys)
        xs = jnp.concatenate(passes, -1)
    finals = [jnp.stack(states).reshape(starts[0].shape) for states in zip(*ends)]
    return [xs, *finals]
