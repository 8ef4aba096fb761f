"""Cases for the less common functions. Each takes a Maker, and lists the arguments worth trying."""

import itertools
from functools import partial

import nnabla as nn
import nnabla.functions as F
import nnabla.parametric_functions as PF
import numpy as np
from nnabla import function_bases

from nnabla_core import constant
from tests.nnabla_core.engine.rules.comparison import each, fixed

BOTH = (False, True)
istft = partial(F.istft, pad_mode="constant")


def forward_only(build):
    """For functions that have no backward pass in nnabla."""

    def scaled(r):
        ys = build(r)
        return [r(*y.shape) * fixed(y) for y in (ys if isinstance(ys, list) else [ys])]

    return scaled


def data(r, *shape, low=-2, high=2):
    return constant(r.random.uniform(low, high, shape))


def item_assignment(r):
    y = r() * 2
    y[:, 1] = 0
    y[1, :, 2:4] = r(r.c, 2, r.w)
    y[[0, 0], [2, 2]] = r(2, r.h, r.w)  # one place, twice
    return F.sin(y)


def well_conditioned(r):
    return r(2, 4, 4, low=-1, high=1) + constant(3 * np.eye(4)[None])


def mask(r):
    return constant([[1, 0, 1], [0, 0, 1]])


def packed(r, batch_first):
    padded = r(3, 4, 2) if batch_first else r(4, 3, 2)
    values, sizes = F.pack_padded_sequence(padded, constant([4, 2, 1]), batch_first)
    return [values, fixed(sizes)]


def unpacked(r, batch_first):
    values, lengths = F.pad_packed_sequence(r(7, 2), constant([3, 2, 1, 1]), batch_first, 0, 5)
    return [values, fixed(lengths)]


def boxes(r):
    corners = r.random.uniform(-4, 8, (4, 2))
    sizes = r.random.uniform(1, 14, (4, 2))
    return constant(np.column_stack([[0, 1, 1, 0], corners, corners + sizes]))


def deformable(r, masked, zero_offsets, **args):
    x = r(2, 4, 5, 6)
    offsets = r(2, 24, 5, 6)
    offsets = offsets - fixed(F.identity(offsets)) if zero_offsets else offsets
    optional = [r(2, 12, 5, 6), r(6)] if masked else []
    w = r(6, 4 // args.get("group", 1), 3, 2)
    return F.deformable_convolution(x, w, offsets, *optional, deformable_group=2, **args)


def fused(r, *residual, **args):
    running = [r.buffer(np.full((1, 4, 1, 1), value)) for value in (0.5, 2)]
    norm = [r(1, 4, 1, 1), r(1, 4, 1, 1), *running]
    return F.fused_convolution(r(2, 3, 5, 5), r(4, 3, 3, 3), None, *norm, *residual, **args)


def min_max(r, **args):
    shape = (1, r.c, 1, 1)
    levels = [constant(np.full(shape, level)) for level in (0, 15)]
    if args.get("x_min_max"):
        ends = [r.buffer(np.full(shape, end)) for end in (-1.1, 0.9)]
    else:
        ends = [r(*shape, low=-1.5, high=-0.5), r(*shape, low=0.5, high=1.5)]
    return F.min_max_quantize(r(), *ends, *levels, decay=0.7, **args)


def binary(r, function, *weight_shape):
    state = [r.buffer(np.zeros(weight_shape))]
    if "weight" in function.__name__:
        state.append(r.buffer(np.zeros(4)))
    x = r(2, 3, 5, 5) if len(weight_shape) == 4 else r(2, 6)
    return function(x, r(*weight_shape), *state, r(4))


def slopes(y, *inputs):
    return nn.grad([F.sum(F.sin(y))], list(inputs))


def fused_norm_slopes(r):
    x = r() * 1
    residual = r() * 1
    return slopes(PF.fused_batch_normalization(x, residual), x, residual)


def third_order_pooling(r):
    x = r() * 1
    return slopes(*slopes(F.max_pooling(x, (2, 2)), x), x)


def spectrum_slopes(r):
    x = r(2, 32) * 1
    real = r(2, 5, 6) * 1
    return [
        *slopes(F.add2(*F.stft(x, 8, 2, 8)), x),
        *slopes(istft(real, r(2, 5, 6), 8, 2, 8), real),
    ]


ONNX_MODES = (
    "half_pixel pytorch_half_pixel align_corners asymmetric tf_half_pixel_for_nn tf_crop_and_resize"
)

SPECIAL = {
    **each("sinc binary_sigmoid binary_tanh crelu celu", lambda f, r: [f(r()), f(F.round(r()))]),
    "kinks": lambda r: [
        f(F.round(r() * 7) / 2) for f in (F.hard_sigmoid, F.hard_tanh, F.relu6, F.selu, F.elu)
    ],
    "certain and right": lambda r: (
        F.binary_cross_entropy(F.round(r(2, high=0.1, low=0)), data(r, 2) * 0) + r(2)
    ),
    "assign": lambda r: F.assign(r.buffer(np.ones(r.shape)), r() * 2) * r(),
    "sink": lambda r: 0 * F.sink(F.sin(r()), r(3) ** 2),
    "unlink": lambda r: F.unlink(r()) * r(),
    "clip_grad_by_value": lambda r: F.clip_grad_by_value(
        r(5, 6), data(r, 5, 6, high=0), data(r, 5, 6, low=0)
    ),
    "clip_grad_by_norm": lambda r: [F.clip_grad_by_norm(r(), 9.0, axes) for axes in ([1], [2, 3])],
    "top_k_grad": lambda r: [F.top_k_grad(r(), 3, absolute, 2) for absolute in BOTH],
    "sort": lambda r: [F.sort(r(), 1), *F.sort(r(), -1, True, True), F.sort(r(), only_index=True)],
    "top_k_data": lambda r: [
        F.top_k_data(r(), 5),
        F.top_k_data(r(), 3, abs=True, reduce=False, base_axis=2),
        *F.top_k_data(r(), 3, largest=False, base_axis=-1, with_index=True),
    ],
    "searchsorted": forward_only(
        lambda r: [
            F.searchsorted(constant([[0, 1, 1, 2], [1, 1, 3, 4]]), r.indices(5, 2, 6), right)
            for right in BOTH
        ]
    ),
    "cumprod": lambda r: [
        F.cumprod(F.round(r()), 1, *flags) for flags in itertools.product(BOTH, BOTH)
    ],
    "item assignment": item_assignment,
    "scatter_nd": lambda r: [
        F.scatter_nd(r(6, 3), r.indices(2, 2, 6, low=-2), shape=(2, 3, 3), add=add) for add in BOTH
    ],
    "scatter_nd into a buffer": lambda r: F.scatter_nd(
        r(4, 3), r.indices(3, 1, 4), out=r.buffer(np.ones((5, 3)))
    ),
    "scatter_add": lambda r: F.scatter_add(r(3, 5), r.indices(5, 2, 4), r(3, 4), axis=-1),
    "gather by batch": lambda r: [
        F.gather(r(), r.indices(4, r.n, 3), axis=2, batch_dims=1),
        F.gather(r(), r.indices(4, r.n, r.c), axis=-1, batch_dims=2),
    ],
    "one_hot of any index": forward_only(
        lambda r: [
            F.one_hot(constant(np.arange(-6, 6)[:, None]), (4,)),
            F.one_hot(r.indices(3, 9, 2, low=-3), (2, 3)),
        ]
    ),
    "top_n_error of label -1": forward_only(  # not in the first row, where nnabla is undefined
        lambda r: F.top_n_error(data(r, 9, 4), constant([[1]] + [[-1]] * 8), n=2)
    ),
    "confusion_matrix": forward_only(
        lambda r: F.confusion_matrix(data(r, 6, 4, 3), r.indices(4, 6, 1, 3), 1)
    ),
    "bool_fill": lambda r: [
        F.bool_fill(r(2, 3), constant(mask), -3) for mask in ([[1, 0, 2]], [0, 1, 0])
    ],
    "ignored labels": lambda r: [
        F.softmax_cross_entropy(r(2, 3) + constant([[0], [-np.inf]]), constant([[1], [-1]])),
        F.categorical_cross_entropy(r.positive(3, 4), constant([[-1], [2], [-7]])),
    ],
    "bool_gather": lambda r: F.bool_gather(r(2, 3, 4), mask(r)),
    "bool_scatter": lambda r: [
        F.bool_scatter(r(3, 4), mask(r)),
        F.bool_scatter(r(3), mask(r), r(2, 3) * 2),
    ],
    "pack": lambda r: [*packed(r, False), *packed(r, True)],
    "unpack": lambda r: [*unpacked(r, False), *unpacked(r, True)],
    "shift": lambda r: [F.shift(r(), (9, 0, -2), mode) for mode in ("nearest", "reflect")],
    "broadcast to more axes": lambda r: [F.broadcast(r(*s), (2, 3, 4, 5)) for s in ((5,), (4, 1))],
    "broadcast_to": forward_only(
        lambda r: [
            F.broadcast_to(data(r, 2, 3, 4), data(r, 3, 4)),
            F.broadcast_to(data(r, 2, 3, 4), data(r, 3), 1),
        ]
    ),
    "meshgrid": lambda r: [y for ij in BOTH for y in F.meshgrid(r(2), r(3), r(4), ij_indexing=ij)],
    "shape": forward_only(lambda r: [F.shape(data(r, 2, 3, 4)), F.shape(data(r, 2, 3, 4), -2, -1)]),
    "eye_like": forward_only(lambda r: F.eye_like(data(r, 3, 4), -1)),
    "mod2": forward_only(lambda r: F.mod2(data(r, 3, 4) * 5, data(r, 1, 4), fmod=True)),
    "bit_shift": forward_only(
        lambda r: F.bit_shift(
            *(nn.Variable.from_numpy_array(np.uint8(x)) for x in ([255, 6, 7, 9], [3, 0, 1, 8])),
            "RIGHT",
        )
    ),
    "diagonals": lambda r: [F.matrix_diag(r(2, 3)), F.matrix_diag_part(r(2, 3, 3))],
    **each("batch_inv batch_det batch_logdet", lambda f, r: f(well_conditioned(r))),
    "batch_cholesky": lambda r: [F.batch_cholesky(well_conditioned(r), upper) for upper in BOTH],
    "depthwise_deconvolution": lambda r: [
        F.depthwise_deconvolution(r(), r(r.c, 3, 2), r(r.c // n), divisor=n, **r.geometry())
        for n in (1, 2)
    ],
    "fused_convolution": lambda r: [
        fused(r, r(2, 4, 3, 3)),
        fused(
            r,
            nonlinearity="elu",
            nonlinearity_args=[0.2],
            pad=(1, 2),
            pad_mode="reflect",
            batch_stat=False,
        ),
        F.fused_convolution(
            r(), r(3, r.c, 3, 3), r(3), pad=(1, 1), constant_value=2, nonlinearity="tanh"
        ),
    ],
    "deformable_convolution": lambda r: [
        deformable(r, True, False, stride=(2, 1), dilation=(1, 2), group=2),
        deformable(r, False, True, pad=(1, 0)),
    ],
    "adaptive_separable_convolution": lambda r: F.adaptive_separable_convolution(
        r(2, 3, 6, 7), r(2, 3, 4, 6), r(2, 2, 4, 6)
    ),
    "patch_correlation": lambda r: F.patch_correlation(
        r(2, 6, 7, 3), r(2, 6, 7, 3), (2, 3), (2, 1), (1, 2), (2, 1), (1, 0, 2, 1)
    ),
    "affine_grid": lambda r: [
        F.affine_grid(r(2, 2, 3), (3, 4)),
        F.affine_grid(r(2, 3, 4), (2, 3, 4), align_corners=True),
    ],
    "warp_by_grid": lambda r: [
        F.warp_by_grid(r(2, 3, 4, 5), r(2, 4, 6, 2), "linear", padding, corners)
        for padding, corners in itertools.product(("zero", "repeat", "reflect"), BOTH)
    ],
    "warp_by_grid, others": lambda r: [
        F.warp_by_grid(r(2, 3, 4, 5), data(r, 2, 4, 6, 2), "nearest", "reflect"),
        F.warp_by_grid(r(2, 2, 3, 4, 5), r(2, 2, 3, 4, 3, low=-1.2, high=1.2)),
    ],
    "warp_by_flow": lambda r: [
        F.warp_by_flow(r(), r(r.n, 2, r.h, r.w)),
        F.warp_by_flow(r(), F.round(r(r.n, 2, r.h, r.w))),
    ],
    "roi_align": lambda r: [
        F.roi_align(r(), boxes(r), (2, 3), (0.5, 0.8), ratio) for ratio in (-1, 2)
    ],
    "nms_detection2d": forward_only(
        lambda r: [
            F.nms_detection2d(data(r, 2, 20, 8, low=0.2, high=1), 0.3, 0.2, each_class)
            for each_class in BOTH
        ]
    ),
    "onnx_resize": forward_only(
        lambda r: [
            F.onnx_resize(
                data(r, 2, 5, 6),
                roi=(0, -0.2, 0.3, 1, 0.9, 1.1),
                sizes=(2, 8, 4),
                mode=mode,
                coordinate_transformation_mode=transformation,
                exclude_outside=int(mode == "cubic" and transformation == "half_pixel"),
                extrapolation_value=7,
            )
            for mode in ("nearest", "linear", "cubic")
            for transformation in ONNX_MODES.split()
        ]
    ),
    "stft": lambda r: [
        *F.stft(r(2, 30), 6, 3, 8),
        *F.stft(r(2, 30), 8, 2, 8, "hamming", center=False),
    ],
    "istft": lambda r: [
        istft(r(2, 5, 6), r(2, 5, 6), 6, 2, 8),
        istft(r(2, 5, 6), r(2, 5, 6), 8, 4, 8, "rectangular", center=False),
    ],
    "slopes of spectra": spectrum_slopes,
    "slopes of a fused batch norm": fused_norm_slopes,
    "max pooling, third order": third_order_pooling,
    "fixed_point_quantize": lambda r: [
        F.fixed_point_quantize(r(), signed, 3, 0.25, ste_fine_grained=signed) for signed in BOTH
    ],
    "pow2_quantize": lambda r: [
        F.pow2_quantize(r(), signed, zero, 3, 0) for signed, zero in itertools.product(BOTH, BOTH)
    ],
    "min_max_quantize": lambda r: [
        min_max(r, x_min_max=True, ema=True),
        min_max(r, x_min_max=True, ste_fine_grained=False),
        min_max(r),
    ],
    "quantize_linear": lambda r: [
        F.quantize_linear(r(4, 9) * 90, constant([[0.5]]), r.buffer([[3.4]]), narrow_range=True),
        F.quantize_linear(
            F.round(r(4, 9) * 9), constant([[2]]), r.buffer([[1]]), "HALF_TO_EVEN", dtype=np.uint8
        ),
        F.dequantize_linear(r(4, 9), data(r, 4, 1), data(r, 4, 1)),
    ],
    "prune": lambda r: [F.prune(r(), rate) for rate in (0, 0.7, 1)],
    **each("binary_connect_affine binary_weight_affine", lambda f, r: binary(r, f, 6, 4)),
    **each(
        "binary_connect_convolution binary_weight_convolution",
        lambda f, r: binary(r, f, 4, 3, 2, 2),
    ),
    "spectral_norm": lambda r: [
        F.spectral_norm(r(3, 4, 5), r.buffer(r.random.normal(size=3 + dim)), dim, itr=1 + dim)
        for dim in range(3)
    ],
    "mean_subtraction": lambda r: [
        F.mean_subtraction(r(4, 3), r.buffer([1, 2, 3]), r.buffer([2]), 1, update)
        for update in BOTH
    ],
    "tensor_normalization": lambda r: function_bases.tensor_normalization(
        r(), r.channel(), r.channel(), [1], n_outputs=3
    ),
    "output_stat": lambda r: [
        *PF.batch_normalization(r(), output_stat=True),
        *F.group_normalization(r(), r.channel(), r.channel(), 2, output_stat=True),
        *F.instance_normalization(r(), r.channel(), r.channel(), output_stat=True),
        *F.layer_normalization(r(), None, None, output_stat=True),
        *F.weight_standardization(r(), -2, output_stat=True),
    ],
}
