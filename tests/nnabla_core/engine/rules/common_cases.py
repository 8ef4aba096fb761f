"""Cases for the functions that most networks are made of. Each takes a Maker."""

import nnabla as nn
import nnabla.functions as F
import nnabla.parametric_functions as PF
import numpy as np

from nnabla_core import constant
from tests.nnabla_core.engine.rules.comparison import each, fixed


def blur(r, function, **args):
    taps = np.broadcast_to(np.outer([1, 3, 3, 1], [2, 5, 3, 1]) / 64, (r.c, 1, 4, 4))
    return function(r(), constant(taps), pad=r.two(1, 2), stride=r.two(1, 2), group=r.c, **args)


def recurrent(function, states):
    def build(r):
        layers, sides = r.pick(1, 2), r.pick(1, 2)
        starts = [r(layers, sides, 2, 3) for _ in range(states)]
        return function(r(4, 2, 5), *starts, num_layers=layers, bidirectional=sides == 2)

    return build


def randomised_biases(build):
    def with_biases(r):
        ys = build(r)
        for variable in nn.get_parameters().values():
            variable.d = r.random.uniform(-1, 1, variable.shape)
        return ys

    return with_biases


POINTWISE = {
    **each(
        "identity abs exp erf sin cos sinh cosh atan asinh sign round floor ceil sigmoid "
        "log_sigmoid tanh tanh_shrink swish mish gelu relu leaky_relu elu selu softsign softplus",
        lambda f, r: f(r()),
    ),
    **each("relu6 hard_sigmoid hard_tanh", lambda f, r: f(r() * 4)),
    **each("log tan asin acos atanh", lambda f, r: f(r.positive())),
    **each("add2 bc_add2 sub2 mul2 minimum2 maximum2", lambda f, r: f(r(), r.channel())),
    **each("div2 pow2 atan2", lambda f, r: f(r.positive(r.n, 1, r.h, 1), r.positive())),
    **each("add_n mul_n", lambda f, r: f(r(), r(), r())),
    **each(
        "add_scalar mul_scalar r_sub_scalar r_div_scalar r_pow_scalar minimum_scalar "
        "maximum_scalar",
        lambda f, r: f(r.positive(), 0.6),
    ),
    **each("squared_error absolute_error huber_loss", lambda f, r: f(r(), r())),
    **each(
        "equal not_equal greater greater_equal less less_equal logical_and logical_or logical_xor",
        lambda f, r: r() * fixed(f(F.round(r()), F.round(r()))),
    ),
    **each(
        "equal_scalar not_equal_scalar greater_scalar greater_equal_scalar less_scalar "
        "less_equal_scalar logical_and_scalar logical_or_scalar logical_xor_scalar",
        lambda f, r: r() * fixed(f(F.round(r()), 1)),
    ),
    **each("logical_not", lambda f, r: r() * fixed(f(F.round(r())))),
    **each("isnan isinf", lambda f, r: r(3) * fixed(f(constant([1, np.nan, np.inf])))),
    "reset_nan": lambda r: F.reset_nan(r(2) + constant([1, np.nan]), 3),
    "reset_inf": lambda r: F.reset_inf(r(2) + constant([1, np.inf]), 3),
    "acosh": lambda r: F.acosh(r.positive() + 1),
    "pow_scalar": lambda r: [r.positive() ** p for p in (2, -1, 0.5, -0.5, 1.7)],
    "softplus far out": lambda r: F.softplus(r() * 100, 2.0),
    "prelu": lambda r: F.prelu(r(), r(r.c)),
    "where": lambda r: [
        F.where(r.indices(2, r.n), r(), r()),
        F.where(r.indices(2, *r.shape), r(), r()),
    ],
    "constants": lambda r: r(4) * F.constant(2, (4,)) * F.arange(1, 9, 2) + F.linspace(0, 1, 4),
    "epsilon_insensitive": lambda r: F.epsilon_insensitive_loss(r(), r(), 0.5),
    "sigmoid_cross_entropy": lambda r: F.sigmoid_cross_entropy(r(), r.indices(3, *r.shape) / 2),
    "binary_cross_entropy": lambda r: F.binary_cross_entropy(r.positive(), r.positive()),
    "binary_error": lambda r: r() * fixed(F.binary_error(r.positive(), r.positive())),
}

# The functions that nn.grad differentiates, which are also tested to second order.
LINEAR = {
    "affine": lambda r: F.affine(r(), r(r.c * r.h * r.w, 3), r(3)),
    "affine on the last axis": lambda r: F.affine(r(), r(r.w, 3), base_axis=3),
    "convolution": lambda r: F.convolution(r(), r(3, r.c, 3, 2), r(3), **r.geometry()),
    "1x1 convolution": lambda r: F.convolution(r(), r(3, r.c, 1, 1), **r.geometry()),
    "grouped": lambda r: F.convolution(r(), r(4, r.c // 2, 3, 3), group=2, **r.geometry()),
    "channel by channel": lambda r: F.convolution(r(), r(r.c, 1, 3, 3), group=r.c, **r.geometry()),
    "1-D convolution": lambda r: F.convolution(r(2, 3, 9), r(4, 3, 3), r(4), pad=(1,), stride=(2,)),
    "3-D convolution": lambda r: F.convolution(r(2, 2, 4, 4, 4), r(3, 2, 2, 3, 2)),
    "grouped, in 3-D": lambda r: F.convolution(
        r(2, 4, 7, 4, 4), r(6, 2, 2, 3, 2), None, 1, (1, 1, 0), (2, 1, 1), (2, 1, 1), group=2
    ),
    "grouped widely": lambda r: F.deconvolution(r(2, 96, 3, 2), r(96, 3, 2, 2), group=6),
    "two batch axes": lambda r: F.convolution(r(2, 2, 3, 5, 5), r(4, 3, 3, 3), base_axis=2),
    "deconvolution": lambda r: F.deconvolution(r(), r(r.c, 3, 3, 4), r(3), **r.geometry()),
    "blur": lambda r: blur(r, F.convolution),
    "upsampling blur": lambda r: blur(r, F.deconvolution),
    **each(
        "max_pooling sum_pooling average_pooling",
        lambda f, r: f(r(), (3, 2), r.two(1, 2), pad=r.two(0, 1)),
    ),
    "global_average_pooling": lambda r: F.global_average_pooling(r()),
    "unpooling": lambda r: F.unpooling(r(), r.two(2, 3)),
    "interpolate": lambda r: F.interpolate(r(), output_size=r.two(4, 9, 12), align_corners=True),
    "pad": lambda r: F.pad(r(), (1, 2, 0, 1), constant_value=0.5),
    "slice": lambda r: r()[1:, ::-1, 1:5:2, -2::-2],
    "concatenate": lambda r: F.concatenate(r(), r(), axis=r.pick(0, 1, 3)),
    "transpose": lambda r: F.transpose(r(), tuple(r.random.permutation(4))),
    "embed": lambda r: F.embed(r.indices(5, 2, 3), r(5, 4)),
    "batch norm": lambda r: PF.batch_normalization(r() * 2 + 1, batch_stat=True),
    "group norm": lambda r: F.group_normalization(r() + 3, r.channel(), r.channel(), 2),
    "layer norm": lambda r: F.layer_normalization(r(), r(1, *r.shape[1:]), r(1, *r.shape[1:])),
    "softmax": lambda r: F.softmax(r(), r.pick(1, 3)),
    "batch_matmul": lambda r: F.batch_matmul(r(2, 3, 4, 4), r(2, 3, 4, 4), *r.two(False, True)),
}

OTHERS = {
    **each(
        "sum mean prod max min",
        lambda f, r: f(r.positive() + 0.5, r.pick(1, (2, 3), (0, 2), None), r.pick(False, True)),
    ),
    **each("reduce_sum reduce_mean", lambda f, r: f(r())),
    "large sums": lambda r: [
        F.sum(
            r(4, 8, 16, 16) * r(*[1 if a in axes else n for a, n in enumerate((4, 8, 16, 16))]),
            axes,
        )
        for axes in [(1,), (2, 3), (0, 2, 3), (0, 1), (0, 1, 2, 3)]
    ],
    "arg max": lambda r: r(r.n, r.h, r.w) * fixed(F.max(r(), 1, only_index=True)),
    "max with index": lambda r: F.max(r(), -1, with_index=True),
    "norm": lambda r: F.norm(r(), r.pick(1, 2), axis=(1, 2)),
    "cumsum": lambda r: F.cumsum(r(), 2, *r.two(False, True)),
    "log_softmax": lambda r: F.log_softmax(r(), r.pick(1, -1)),
    "reshape": lambda r: F.reshape(r(), (r.n, -1, r.w)),
    "attention's reshapes": lambda r: F.reshape(F.reshape(r(), (r.n, r.c, -1)) * 2, r.shape),
    "tile": lambda r: F.tile(r(2, 3), (2, 1, 2)),
    "stack": lambda r: F.stack(r(), r(), axis=r.pick(0, 2, 4)),
    "split": lambda r: F.split(r(), axis=r.pick(0, 1)),
    "flip": lambda r: F.flip(r(), r.pick([1], [2, 3])),
    "edge pads": lambda r: [F.pad(r(), (2, 1, 1, 3), mode) for mode in ("reflect", "repeat")],
    "trilu": lambda r: F.trilu(r(), r.pick(-1, 0, 1), r.pick(False, True)),
    "one_hot": lambda r: r(3, 4) * fixed(F.one_hot(r.indices(4, 3, 1), (4,))),
    "gather": lambda r: F.gather(r(), r.indices(4, 3, 2), axis=r.pick(1, 2)),
    "gather_nd": lambda r: F.gather_nd(r(), r.indices(2, 2, 5)),
    "einsum": lambda r: F.einsum(r(2, 3, 4), r(2, 4, 5), equation="bij,bjk->bik"),
    "broadcast matmul": lambda r: F.batch_matmul(r(1, 3, 4), r(2, 4, 5)),
    "depthwise": lambda r: F.depthwise_convolution(r(), r(r.c, 3, 3), r(r.c), **r.geometry()),
    "depthwise, wide": lambda r: F.depthwise_convolution(
        r(1, 65, 5, 5), r(65, 2, 2), **r.geometry()
    ),
    "depthwise, many small maps": lambda r: F.depthwise_convolution(
        r(16, 5, 5, 6), r(5, 2, 3), **r.geometry()
    ),
    "tied, overlapping maxima": lambda r: F.max_pooling(
        F.round(r()), (3, 3), r.two(1, 2), pad=(1, 1)
    ),
    "depthwise, doubled": lambda r: F.depthwise_convolution(r(), r(2 * r.c, 3, 3), multiplier=2),
    "output padding": lambda r: F.deconvolution(
        r(), r(r.c, 3, 3, 3), stride=(2, 2), pad=(1, 1), output_padding=(1, 1)
    ),
    **{
        f"{function.__name__} with its border": lambda r, f=function: f(r(), (3, 3), (2, 2), False)
        for function in (F.max_pooling, F.sum_pooling, F.average_pooling)
    },
    "average without pad": lambda r: F.average_pooling(
        r(), (3, 3), pad=(1, 1), including_pad=False
    ),
    "tied maxima": lambda r: F.max_pooling(F.round(r()), (2, 2)),
    "resizes": lambda r: [
        F.interpolate(r(), output_size=r.two(3, 9, 14), **args)
        for args in (
            {"mode": "nearest"},
            {"mode": "nearest", "half_pixel": True},
            {"mode": "nearest", "half_pixel_for_nn": True},
            {"mode": "linear"},
            {"mode": "linear", "half_pixel": True},
        )
    ],
    "frozen batch norm": lambda r: F.batch_normalization(
        r(),
        r.channel(),
        r.channel(),
        fixed(r.channel()),
        fixed(r.positive(1, r.c, 1, 1)),
        batch_stat=False,
    ),
    "batch norm twice": lambda r: PF.batch_normalization(PF.batch_normalization(r()) ** 2),
    "fused batch norm": lambda r: PF.fused_batch_normalization(r(), r()),
    "instance norm": lambda r: F.instance_normalization(r(), r.channel(), None),
    "weight standardisation": lambda r: F.weight_standardization(r()),
    "weight norm": lambda r: F.weight_normalization(r(), r(r.n)),
    "unit norm": lambda r: F.norm_normalization(r(), 2, (1,)),
    "softmax_cross_entropy": lambda r: F.softmax_cross_entropy(r(6, 4), r.indices(4, 6, 1, low=-1)),
    "categorical_cross_entropy": lambda r: F.categorical_cross_entropy(
        r.positive(), r.indices(4, r.n, 1, r.h, r.w), axis=1
    ),
    "top_n_error": lambda r: r(9, 1) * fixed(F.top_n_error(r(9, 4), r.indices(4, 9, 1), n=2)),
    "kl_multinomial": lambda r: F.kl_multinomial(r.positive(3, 4), r.positive(3, 4)),
    "rnn": randomised_biases(recurrent(PF.rnn, 1)),
    "gru": randomised_biases(recurrent(PF.gru, 1)),
    "lstm": randomised_biases(recurrent(PF.lstm, 2)),
    "lstm cell": lambda r: PF.lstm_cell(r(2, 5), r(2, 3), r(2, 3), 3),
    "attention": lambda r: PF.multi_head_attention(
        r(3, 2, 4), r(5, 2, 4), r(5, 2, 4), num_heads=2, with_bias=False
    ),
}
