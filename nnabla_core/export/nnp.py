""".nnp files, nnabla's own format for a network: write a graph as one, and run one on an engine."""

from __future__ import annotations

import os
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Callable

import nnabla as nn
import numpy as np

from nnabla_core.engine.acceleration.originals import original_of
from nnabla_core.engine.arrays import has_data
from nnabla_core.engine.engine import Engine
from nnabla_core.engine.user_graph import compile_graph
from nnabla_core.errors import GraphError, UserError
from nnabla_core.graph.ops import functions_of
from nnabla_core.io.files import atomically
from nnabla_core.io.outputs import check_output


def load_nnp(
    path: str | os.PathLike[str],
    network: str | None = None,
    batch_size: int | None = None,
    engine: str = "auto",
    device: str = "auto",
) -> Callable[..., dict[str, np.ndarray]]:
    """A network of an .nnp file, as a function from named arrays to named arrays.

    `network` is needed only if the file has several. `batch_size` replaces the saved one.
    """
    from nnabla.utils.nnp_graph import NnpLoader  # slow to import

    path = Path(path).expanduser()
    if path.suffix != ".nnp" or not zipfile.is_zipfile(path):
        raise UserError(f"{path} is missing, or is no .nnp file.")
    with nn.parameter_scope("", {}):  # the caller's own parameters stay as they are
        loader = NnpLoader(str(path))
        names = loader.get_network_names()
        if network is None and len(names) == 1:
            network = names[0]
        if network not in names:
            raise UserError(f"Choose a network of {path}, with network=: {', '.join(names)}.")
        graph = loader.get_network(network, batch_size=batch_size)
    return compile_graph(graph.inputs, graph.outputs, engine, device)


def save_nnp(
    path: str | os.PathLike[str],
    name: str,
    inputs: Mapping[str, nn.Variable],
    outputs: Mapping[str, nn.Variable],
    engine: Engine | None = None,
    variable_batch_size: bool = True,
) -> None:
    """Save the network `name`, and an executor of the same name.

    Parameters of nnabla's current scope, and those in the scopes of `engine`, keep their names.
    Any other leaf becomes a parameter too, since an .nnp would lose it. With `variable_batch_size`,
    whoever loads the file may choose the length of the inputs' first axis. A slice records
    that length, even as `x[:, :n]`, and would drop further rows: use F.split in such a graph.
    """
    from nnabla.utils.save import save  # slow to import

    path = Path(path).expanduser()
    outputs = {key: original_of(variable) for key, variable in outputs.items()}
    if path.suffix != ".nnp":
        raise UserError(f"out={path} must end in .nnp, or nnabla will not load it.")
    check_output(path)
    network = {
        "name": name,
        "batch_size": next(iter(inputs.values())).shape[0],
        "names": dict(inputs),
        "outputs": dict(outputs),
    }
    executor = {"name": name, "network": name, "data": list(inputs), "output": list(outputs)}
    contents = {"networks": [network], "executors": [executor]}

    saved = {}
    parameters = _parameters(inputs, outputs, engine)
    with nn.parameter_scope("", {}):  # nnabla takes the parameters' names from the current scope
        for key, leaf, value in parameters:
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

    own_names = {v: name for name, v in nn.get_parameters(grad_only=False).items()}
    found = []
    for index, leaf in enumerate(leaves):
        if leaf in state:
            scope, local = state[leaf]
            found.append((f"{scope.name}/{local}", leaf, values[scope][local]))
        elif has_data(leaf):
            name = own_names.get(leaf, f"constants/{index}")
            found.append((name, leaf, np.array(leaf.d, np.float32)))
        else:
            raise GraphError(f"A variable of shape {leaf.shape} is missing from the inputs.")
    return found
