"""The public function, `accelerate`."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import overload

import nnabla as nn

from nnabla_core.engine.acceleration.payoff import Payoff
from nnabla_core.errors import GraphError
from nnabla_core.graph.functions import functions_of
from nnabla_core.io.progress import say


@overload
def accelerate(variables: Sequence[nn.Variable], check: bool = False) -> list[nn.Variable]: ...
@overload
def accelerate(variables: nn.Variable, check: bool = False) -> nn.Variable: ...
def accelerate(
    variables: nn.Variable | Sequence[nn.Variable], check: bool = False
) -> nn.Variable | list[nn.Variable]:
    """Variables with the same values and gradients as these, whose graph runs on XLA.

    The script goes on as before: it sets `.d`, calls `forward` and `backward`, reads `.d` and `.g`,
    and uses nnabla's solvers and parameter files. Outputs that share a network belong in one list,
    which gives a list. Functions that XLA cannot run stay on nnabla, and one warning names them.
    With `check`, the first steps run on nnabla as well, and the largest differences are printed.
    """
    is_list = isinstance(variables, (list, tuple))
    given: list[nn.Variable] = list(variables) if is_list else [variables]
    for variable in given:
        if not isinstance(variable, nn.Variable):
            raise GraphError(
                "accelerate takes an nnabla Variable or a list of them, but was given "
                f"{type(variable).__name__}."
            )
    roots = list(dict.fromkeys(variable for variable in given if variable.parent is not None))
    if nn.get_auto_forward():
        warnings.warn(
            "In auto-forward mode nnabla runs each function as it is built, so accelerate changes "
            "nothing. Build the graph once, and accelerate it, outside nn.auto_forward().",
            stacklevel=2,
        )
    elif roots:
        results = dict(zip(roots, _accelerated(roots, check)))
        given = [variable if variable.parent is None else results[variable] for variable in given]
    return given if is_list else given[0]


def _accelerated(roots: Sequence[nn.Variable], check: bool) -> list[nn.Variable]:
    # Imported here, because importing nnabla_core must not load JAX.
    from nnabla_core.engine.acceleration.graph import AcceleratedGraph
    from nnabla_core.engine.acceleration.results import make_results

    graph = AcceleratedGraph(roots)
    notes = " ".join(graph.notes())
    if notes:
        warnings.warn(notes, stacklevel=3)
    elif not check and not Payoff(functions_of(*roots)).is_worth_compiling():
        say("accelerate: this graph is so small that nnabla is faster, so it stays as it is.")
        return list(roots)
    return make_results(graph, roots, check)
