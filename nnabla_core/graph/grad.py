"""nn.grad, refusing the graphs for which it returns a wrong answer without an error."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, Callable

import nnabla as nn
import nnabla.functions as F

from nnabla_core.errors import GraphError
from nnabla_core.graph.functions import functions_of, inputs_of, original_of
from nnabla_core.graph.ops import watch

_REPLACEMENTS = {
    "Tile": "F.broadcast or F.concatenate",
    "Assign": "a step's assigns",
    "Flip": "x[..., ::-1]",
    "Gather": "F.gather_nd or F.embed",
    "Einsum": "F.batch_matmul",
    "DepthwiseConvolution": "F.convolution with group",
    "WarpByGrid": "F.batch_matmul with interpolation matrices",
    "AffineGrid": "F.batch_matmul with interpolation matrices",
}


def grad(y: nn.Variable, x: nn.Variable) -> nn.Variable:
    """The gradient of sum(y) by x, as a graph that can be differentiated again."""
    return grads(y, [x])[0]


def grads(y: nn.Variable, xs: list[nn.Variable]) -> list[nn.Variable]:
    """`grad` by several variables, which share one backward graph."""
    total = F.sum(y) if y.ndim else F.identity(y)
    functions = functions_of(total)
    check_not_accelerated(functions, xs)
    path = _path_from(xs, functions, total)
    _check_links(functions)
    for function in path:
        _check_function(function)
    _check_sharing(path)

    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(limit + len(functions))  # nn.grad recurses once per function
    try:
        return list(nn.grad([total], xs))
    finally:
        sys.setrecursionlimit(limit)


def jvp(
    function: Callable[..., nn.Variable],
    primals: Sequence[nn.Variable],
    tangents: Sequence[nn.Variable],
) -> tuple[nn.Variable, nn.Variable]:
    """(function(*primals); its derivative as the primals move along the tangents).

    nnabla has no forward mode. But the gradient of <w, y> is linear in w, so the gradient by w of
    its product with the tangents is the derivative. Both passes are checked as `grad` is.
    """
    shapes = [[x.shape for x in side] for side in (primals, tangents)]
    if shapes[0] != shapes[1]:
        raise GraphError(f"jvp: the primals have shapes {shapes[0]}, and the tangents {shapes[1]}.")
    xs = [watch(x) for x in primals]
    y = function(*xs)
    w = watch(F.constant(1, y.shape))
    products = [F.sum(g * tangent) for g, tangent in zip(grads(w * y, xs), tangents)]
    return y, grad(sum(products[1:], products[0]), w)


def check_not_accelerated(functions: list[Any], xs: Iterable[nn.Variable]) -> None:
    """Refuse a gradient through an accelerated variable, which nn.grad would take for zero."""
    reached = set(xs)
    for function in functions:
        if any(v in reached and v.need_grad for v in inputs_of(function)):
            if original_of(function) is not None:
                raise GraphError(
                    "nn.grad cannot pass through an accelerated variable. Take the gradient of the "
                    "original, and then accelerate the loss that uses it."
                )
            reached.update(function.outputs)


def _path_from(xs: list[nn.Variable], functions: list[Any], total: nn.Variable) -> list[Any]:
    """The functions through which the gradient flows back to the xs."""
    reached = set(xs)
    path = []
    for function in functions:
        if any(v in reached and v.need_grad for v in function.inputs):
            if not function.need_grad:
                raise GraphError("grad: set x.need_grad before building on x, or use watch(x).")
            reached.update(function.outputs)
            path.append(function)
    needed = {total}
    kept = []
    for function in reversed(path):
        if needed.intersection(function.outputs):
            needed.update(v for v in function.inputs if v.need_grad)
            kept.append(function)
    if not needed.issuperset(xs):
        raise GraphError("grad: no gradient reaches x. Build y from watch(x), and pass that.")
    return kept


def _check_links(functions: list[Any]) -> None:
    computed = {v for function in functions for v in function.outputs}
    if any(v.parent is None and v in computed for f in functions for v in f.inputs):
        raise GraphError("grad: a variable is used beside its unlinked twin. Use detach(h).")


def _check_function(function: Any) -> None:
    name = function.info.type_name
    args = function.info.args
    if name in _REPLACEMENTS:
        raise GraphError(f"grad cannot differentiate {name}. Use {_REPLACEMENTS[name]}.")
    if name == "Pad" and args["mode"] != "constant":
        raise GraphError(f"grad cannot differentiate {args['mode']} padding. Concatenate slices.")
    if name == "Mean" and min(args["axes"], default=0) < 0:
        raise GraphError("grad is wrong for F.mean over a negative axis. Count axes from 0.")
    if name == "PowScalar" and 0 < args["val"] < 1:
        source = function.inputs[0].parent
        if source is not None and source.info.type_name in ("Sum", "Mean"):
            raise GraphError("grad of the root of a sum is NaN at 0. Add an epsilon under it.")


def _check_sharing(path: list[Any]) -> None:
    dropped = Counter(f.inputs[0] for f in path if f.info.type_name == "Dropout")
    if max(dropped.values(), default=0) > 1:
        raise GraphError("grad gives two dropouts of a variable one mask. Drop F.identity copies.")
    used = {v for function in path for v in function.inputs}
    for function in path:
        if function.info.type_name == "Split" and len(used.intersection(function.outputs)) > 1:
            raise GraphError("grad loses all but one output of F.split. Use slices.")
