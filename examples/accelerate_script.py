"""A plain nnabla training script, with one line that runs it on XLA.

python examples/accelerate_script.py [--plain] [--steps N] [--out FILE.nnp]
"""

import argparse
import time

import nnabla_core

# isort: split

import nnabla as nn
import nnabla.functions as F
import nnabla.parametric_functions as PF
import nnabla.solvers as S
import numpy as np

BATCH_SIZE = 64


def network(image: nn.Variable, test: bool) -> nn.Variable:
    """Three convolutions with batch norm: (N, 1, 28, 28) -> (N, 10)."""
    h = image / 255
    for index, (width, stride) in enumerate([(16, 1), (32, 2), (64, 2)]):
        with nn.parameter_scope(f"layer{index}"):
            h = PF.convolution(h, width, (3, 3), (1, 1), (stride, stride), with_bias=False)
            h = F.relu(PF.batch_normalization(h, batch_stat=not test))
    return PF.affine(h, 10)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--plain", action="store_true", help="leave the line out")
parser.add_argument("--steps", type=int, default=200)
parser.add_argument("--out", help="save the trained network to this .nnp file")
options = parser.parse_args()

clothes = nnabla_core.open_images(size=28, channels=1)
assert clothes.labels is not None
random = np.random.default_rng(0)

x = nn.Variable((BATCH_SIZE, 1, 28, 28))
t = nn.Variable((BATCH_SIZE, 1))
loss = F.mean(F.softmax_cross_entropy(network(x, test=False), t))
if not options.plain:
    loss = nnabla_core.accelerate(loss)  # the line

solver = S.Adam()
solver.set_parameters(nn.get_parameters())
for step in range(1, options.steps + 1):
    began = time.perf_counter()
    chosen = random.integers(len(clothes), size=BATCH_SIZE)
    x.d = clothes[chosen]
    t.d = clothes.labels[chosen, None]
    solver.zero_grad()
    loss.forward(clear_no_need_grad=True)
    loss.backward(clear_buffer=True)
    solver.update()
    if step % 50 == 0 or step == options.steps:
        print(f"step {step}: loss {loss.d:.3f}, {1000 * (time.perf_counter() - began):.0f} ms")

if options.out:
    nnabla_core.save_nnp(options.out, "clothes", {"image": x}, {"logits": network(x, test=True)})
