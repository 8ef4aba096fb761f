"""Write a graph as an .nnp file, which plain nnabla runs without this project."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

import nnabla as nn
import numpy as np

from nnabla_core.engine.arrays import has_data
from nnabla_core.engine.engine import Engine
from nnabla_core.errors import GraphError, UserError
from nnabla_core.files import atomically, check_writable
from nnabla_core.graph.ops import functions_of


def save_nnp(
    path: Path,
    name: str,
    inputs: Mapping[str, nn.Variable],
    outputs: Mapping[str, nn.Variable],
    engine: Engine | None = None,
    variable_batch_size: bool = True,
) -> None:
    """Save the network `name`, and an executor of the same name.

    Variables in the scopes of `engine` keep their names and get its current numbers. Any other
    leaf becomes a fixed parameter too, since an .nnp would lose it. With `variable_batch_size`,
    whoever loads the file may choose the length of the inputs' first axis. A slice records
    that length, even as `x[:, :n]`, and would drop further rows: use F.split in such a graph.
    """
    from nnabla.utils.save import save  # slow to import

    if path.suffix != ".nnp":
        raise UserError(f"out={path} must end in .nnp, or nnabla will not load it.")
    check_writable(path, is_file=True)
    network = {
        "name": name,
        "batch_size": next(iter(inputs.values())).shape[0],
        "names": dict(inputs),
        "outputs": dict(outputs),
    }
    executor = {"name": name, "network": name, "data": list(inputs), "output": list(outputs)}
    contents = {"networks": [network], "executors": [executor]}

    saved = {}
    with nn.parameter_scope("", {}):  # nnabla takes the parameters' names from the current scope
        for key, leaf, value in _parameters(inputs, outputs, engine):
            nn.parameter.set_parameter(key, leaf)
            saved[key] = nn.Variable.from_numpy_array(value, need_grad=leaf.need_grad)
        with atomically(path) as partial, partial.open("wb") as file:
            save(file, contents, variable_batch_size=variable_batch_size, parameters=saved)


def _parameters(
    inputs: Mapping[str, nn.Variable], outputs: Mapping[str, nn.Variable], engine: Engine | None
) -> list[tuple[str, nn.Variable, np.ndarray]]:
    """(name, variable, value) for each leaf that the outputs use, other than the inputs."""
    state = {}
    for scope in [] if engine is None else engine.scopes():
        state.update({v: (scope, local) for local, v in scope.variables().items()})
    used = (v for function in functions_of(*outputs.values()) for v in function.inputs)
    given = set(inputs.values())
    leaves = dict.fromkeys(v for v in used if v.parent is None and v not in given)
    scopes = {state[leaf][0] for leaf in leaves if leaf in state}
    values = {} if engine is None else {scope: engine.read(scope) for scope in scopes}

    found = []
    for index, leaf in enumerate(leaves):
        if leaf in state:
            scope, local = state[leaf]
            found.append((f"{scope.name}/{local}", leaf, values[scope][local]))
        elif has_data(leaf):
            found.append((f"constants/{index}", leaf, np.array(leaf.d, np.float32)))
        else:
            raise GraphError(f"A variable of shape {leaf.shape} is missing from the inputs.")
    return found
