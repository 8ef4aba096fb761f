"""nnabla runs channel_last only on a GPU, so the reference is its channel-first function."""

from functools import partial

import nnabla as nn
import nnabla.functions as F
import numpy as np
import pytest

from nnabla_core import compile_graph, constant, grad
from tests.nnabla_core.engine.rules.comparison import Comparison, Maker


def to_last(x):
    return F.transpose(x, (0, *range(2, x.ndim), 1))


def to_first(x):
    return F.transpose(x, (0, x.ndim - 1, *range(1, x.ndim - 1)))


def channel_first(function, images, *others, **args):
    return function(*images, *others, **args)


def channel_last(function, images, *others, **args):
    """The same call, with the channels of `images` moved to the end and back."""
    moved = [image if image is None else to_last(image) for image in images]
    return to_first(function(*moved, *others, channel_last=True, **args))


def fused(r, call):
    statistics = [r.buffer(np.full((1, 4, 1, 1), value)) for value in (0.5, 2)]
    norm = [r(1, 4, 1, 1), r(1, 4, 1, 1), *statistics]
    inputs = [r(2, 3, 5, 6), r(4, 3, 3, 3), None, *norm, r(2, 4, 5, 6)]
    return call(F.fused_convolution, inputs, pad=(1, 1), batch_stat=False)


def slopes(r, call):
    """What nn.grad adds for these functions."""
    x = r(2, 3, 6, 8) * 1
    w = r(4, 3, 3, 3) * 1
    y = call(F.convolution, [x, w], pad=(1, 1))
    y = call(F.max_pooling, [y], (2, 2))
    y = call(F.deconvolution, [y, r(4, 2, 2, 2)], stride=(2, 2))
    y = call(F.average_pooling, [y], (2, 2))
    return [grad(F.sin(y * 0.1), leaf) for leaf in (x, w)]


CASES = {
    "convolution": lambda r, call: [
        call(F.convolution, [r(), r(4, r.c // 2, 3, 2)], r(4), group=2, **r.geometry()),
        call(F.convolution, [r(2, 3, 9), r(4, 3, 3)], stride=(2,)),
    ],
    "deconvolution": lambda r, call: call(
        F.deconvolution, [r(), r(r.c, 3, 3, 4)], r(3), **r.geometry()
    ),
    "fused_convolution": fused,
    "deformable_convolution": lambda r, call: call(
        F.deformable_convolution, [r(2, 4, 5, 6), r(3, 4, 3, 2), r(2, 12, 5, 6), r(2, 6, 5, 6)]
    ),
    "pooling": lambda r, call: [
        call(function, [r()], (3, 2), (2, 1), pad=(1, 0))
        for function in (F.max_pooling, F.sum_pooling, F.average_pooling)
    ],
    "3-D pooling": lambda r, call: call(F.max_pooling, [r(2, 3, 4, 5, 4)], (2, 2, 3)),
    "unpooling": lambda r, call: call(F.unpooling, [r()], (2, 3)),
    "interpolate": lambda r, call: [
        call(F.interpolate, [r()], output_size=(4, 9), mode=mode) for mode in ("linear", "nearest")
    ],
    "roi_align": lambda r, call: call(
        F.roi_align, [r()], constant([[1, 0.5, 1, 4, 5], [0, -1, 2, 3, 3]]), (2, 3)
    ),
    "warp_by_grid": lambda r, call: call(F.warp_by_grid, [r()], r(r.n, 3, 4, 2, low=-1, high=1)),
    "nn.grad": slopes,
}
COMPARISON = Comparison(
    {name: partial(build, call=channel_last) for name, build in CASES.items()},
    {name: partial(build, call=channel_first) for name, build in CASES.items()},
)


@pytest.mark.parametrize("name", CASES)
def test_channel_last_matches_channel_first_on_nnabla(name):
    COMPARISON.check(name)


def test_random_erase_draws_the_same_rectangles_in_both_layouts():
    x = nn.Variable.from_numpy_array(Maker(0).random.uniform(1, 2, (8, 3, 6, 7)))
    args = {"prob": 0.8, "replacements": (0, 1e-6), "share": False, "seed": 5}
    ys = {
        call.__name__: call(F.random_erase, [x], **args) for call in (channel_first, channel_last)
    }
    first, last = compile_graph({}, ys, "xla")().values()
    assert 0.05 < (first < 1).mean() < 0.5
    np.testing.assert_array_equal(first, last)
