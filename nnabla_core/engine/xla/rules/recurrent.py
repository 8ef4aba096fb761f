"""nnabla's whole-sequence RNN, LSTM and GRU. Cells made from other functions need no rule."""

from __future__ import annotations

from functools import partial
from typing import Any, Callable

import jax
import jax.numpy as jnp
from jax.nn import sigmoid

from nnabla_core.engine.xla.rules.table import Call, rule
from nnabla_core.engine.xla.value import Value

Hidden = tuple[jax.Array, ...]
Cell = Callable[[jax.Array, jax.Array, Hidden, jax.Array], Hidden]


def _gates(w: jax.Array, b: jax.Array, x: jax.Array, h: jax.Array) -> jax.Array:
    return jnp.einsum("bi,ghi->gbh", jnp.concatenate([x, h], 1), w) + b[:, None]


def _lstm(w: jax.Array, b: jax.Array, hidden: Hidden, x: jax.Array) -> Hidden:
    write, forget, candidate, read = _gates(w, b, x, hidden[0])
    memory = sigmoid(forget) * hidden[1] + sigmoid(write) * jnp.tanh(candidate)
    return sigmoid(read) * jnp.tanh(memory), memory


def _gru(w: jax.Array, b: jax.Array, hidden: Hidden, x: jax.Array) -> Hidden:
    (h,) = hidden
    width = x.shape[1]
    reset, keep = sigmoid(_gates(w[:2], b[:2], x, h))
    candidate = jnp.tanh(x @ w[2, :, :width].T + b[2] + reset * (h @ w[2, :, width:].T + b[3]))
    return ((1 - keep) * candidate + keep * h,)


def _rnn(activation: Any, w: jax.Array, b: jax.Array, hidden: Hidden, x: jax.Array) -> Hidden:
    return (activation(_gates(w[None], b[None], x, hidden[0])[0]),)


def _scan(
    cell: Cell, w: jax.Array, b: jax.Array, start: Hidden, xs: jax.Array, backward: bool
) -> tuple[Hidden, jax.Array]:
    def advance(hidden: Hidden, x: jax.Array) -> tuple[Hidden, jax.Array]:
        hidden = cell(w, b, hidden, x)
        return hidden, hidden[0]

    return jax.lax.scan(advance, start, xs, reverse=backward)


@rule("RNN", "LSTM", "GRU")
def recurrent(
    call: Call,
    *inputs: Value,
    num_layers: int,
    dropout: float,
    bidirectional: bool,
    training: bool,
    nonlinearity: str = "tanh",
) -> list[Value]:
    """The inputs are (steps, batch, width), the starting states, the weights and the biases."""
    directions = 2 if bidirectional else 1
    plain = partial(_rnn, jnp.tanh if nonlinearity == "tanh" else jax.nn.relu)
    cells: dict[str, Cell] = {"RNN": plain, "LSTM": _lstm, "GRU": _gru}
    xs, *rest = (value.array.astype(jnp.float32) for value in inputs)
    starts = [rest.pop(0) for _ in call.shapes[1:]]
    weights = [rest.pop(0), *(rest.pop(0) if num_layers > 1 else ())]
    gates = () if call.function == "RNN" else (4,)
    biases = rest[0] if rest else jnp.zeros((num_layers, 2, *gates, starts[0].shape[-1]))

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
    return [Value.plain(array) for array in (xs, *finals)]
