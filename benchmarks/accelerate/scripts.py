"""Plain nnabla training scripts. With `accelerate`, each differs by one line.

`python -m benchmarks.accelerate.scripts resnet20 accelerate` reads counts of steps from its input.
"""

from __future__ import annotations

import sys
from typing import Callable

import nnabla as nn
import nnabla.functions as F
import nnabla.parametric_functions as PF
import nnabla.solvers as S
import numpy as np

from benchmarks.worker import Subject, serve

VOCABULARY = 1000
Problem = tuple[dict[nn.Variable, np.ndarray], nn.Variable, S.Solver]
"""A batch for each input, the loss, and a solver."""


def resnet20() -> Problem:
    """He et al. 2016, section 4.2, with 1x1 projections: batch norm, 32 px, batch 64."""

    def convolution(x: nn.Variable, width: int, size: int, stride: int, name: str) -> nn.Variable:
        with nn.parameter_scope(name):
            pad = (size // 2, size // 2)
            h = PF.convolution(x, width, (size, size), pad, (stride, stride), with_bias=False)
            return PF.batch_normalization(h)

    def network(x: nn.Variable) -> nn.Variable:
        h = F.relu(convolution(x, 16, 3, 1, "stem"))
        for index, width in enumerate([16] * 3 + [32] * 3 + [64] * 3):
            stride = 1 if width == h.shape[1] else 2
            inner = F.relu(convolution(h, width, 3, stride, f"{index}/a"))
            inner = convolution(inner, width, 3, 1, f"{index}/b")
            shortcut = h if stride == 1 else convolution(h, width, 1, stride, f"{index}/shortcut")
            h = F.relu(inner + shortcut)
        return PF.affine(F.global_average_pooling(h), 10)

    return _classifier(network, (64, 3, 32, 32), S.Momentum(0.01))


def lenet() -> Problem:
    """Two convolutions and two dense layers: 28 px, batch 64."""

    def network(x: nn.Variable) -> nn.Variable:
        h = F.relu(F.max_pooling(PF.convolution(x, 16, (5, 5), name="a"), (2, 2)))
        h = F.relu(F.max_pooling(PF.convolution(h, 16, (5, 5), name="b"), (2, 2)))
        return PF.affine(F.relu(PF.affine(h, 50, name="c")), 10)

    return _classifier(network, (64, 1, 28, 28), S.Adam())


def mlp() -> Problem:
    """64 inputs, two layers of 64, batch 32."""

    def network(x: nn.Variable) -> nn.Variable:
        h = F.relu(PF.affine(x, 64, name="a"))
        return PF.affine(F.relu(PF.affine(h, 64, name="b")), 10)

    return _classifier(network, (32, 64), S.Adam())


def transformer(dropout: float = 0.0) -> Problem:
    """Two of nnabla's encoder layers: width 128, 4 heads, 64 tokens, batch 32."""

    def network(h: nn.Variable) -> nn.Variable:
        h = h + nn.parameter.get_parameter_or_create("positions", (64, 1, 128))
        for index in range(2):
            h = PF.transformer_encode(h, 128, 4, 512, dropout, name=f"layer{index}")
        return h

    return _language_model(network, length=64, width=128)


def lstm() -> Problem:
    """nnabla's LSTM cell, unrolled: width 256, 32 tokens, batch 32."""

    def network(tokens: nn.Variable) -> nn.Variable:
        h = F.constant(0, (32, 256))
        c = F.constant(0, (32, 256))
        outputs = []
        for token in F.split(tokens):
            h, c = PF.lstm_cell(token, h, c, 256, name="cell")
            outputs.append(h)
        return F.stack(*outputs)

    return _language_model(network, length=32, width=256)


def _classifier(
    network: Callable[[nn.Variable], nn.Variable], shape: tuple[int, ...], solver: S.Solver
) -> Problem:
    x = nn.Variable(shape)
    label = nn.Variable((shape[0], 1))
    loss = F.mean(F.softmax_cross_entropy(network(x), label))
    images = np.random.randn(*shape).astype(np.float32)
    return {x: images, label: np.random.randint(10, size=label.shape)}, loss, solver


def _language_model(
    network: Callable[[nn.Variable], nn.Variable], length: int, width: int
) -> Problem:
    tokens = nn.Variable((length, 32))
    following = nn.Variable((length, 32, 1))
    logits = PF.affine(network(PF.embed(tokens, VOCABULARY, width)), VOCABULARY, base_axis=2)
    loss = F.mean(F.softmax_cross_entropy(logits, following))
    batch = {v: np.random.randint(VOCABULARY, size=v.shape) for v in (tokens, following)}
    return batch, loss, S.Adam()


SCRIPTS: dict[str, Callable[[], Problem]] = {
    "resnet20": resnet20,
    "transformer": transformer,
    "transformer-dropout": lambda: transformer(dropout=0.1),
    "lstm": lstm,
    "lenet": lenet,
    "mlp": mlp,
}


def subject(name: str, contender: str) -> Subject:
    """The training loop of one script, for the contender `nnabla` or `accelerate`."""
    np.random.seed(0)
    batch, loss, solver = SCRIPTS[name]()
    if contender == "accelerate":
        import nnabla_core

        loss = nnabla_core.accelerate(loss)
    solver.set_parameters(nn.get_parameters())

    def train(steps: int) -> list[float]:
        losses = []
        for _ in range(steps):
            for variable, array in batch.items():
                variable.d = array
            solver.zero_grad()
            loss.forward(clear_no_need_grad=True)
            loss.backward(clear_buffer=True)
            solver.update()
            losses.append(float(loss.d))
        return losses

    return Subject(train, sum(p.size for p in nn.get_parameters().values()))


if __name__ == "__main__":
    serve(lambda: subject(*sys.argv[1:]))
