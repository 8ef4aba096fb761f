""".nnp files, nnabla's own format for a network: write a graph as one, and run one on an engine."""

from __future__ import annotations

import os
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Callable

import nnabla as nn
import numpy as np

from nnabla_core.engine.engine import Engine, compile_graph
from nnabla_core.engine.recorder import Recording
from nnabla_core.engine.variables import has_data, read_array
from nnabla_core.errors import GraphError, UserError
from nnabla_core.io.files import atomically
from nnabla_core.io.outputs import check_output

_TO_THE_END = 2**31 - 1  # as a slice's stop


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
        saved = loader.network_dict[network]
        for function in saved.functions.values():
            if function.type == "Slice" and function.inputs[0] in saved.variables:
                shape = saved.variables[function.inputs[0]].shape
                _free_the_batch(shape, saved.batch_size, **function.args)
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
    whoever loads the file may choose the length of the inputs' first axis.
    """
    # These are slow to import.
    from nnabla.utils.get_file_handle import FileHandlerContext, get_default_file_savers, save_files
    from nnabla.utils.save import create_proto

    path = Path(path).expanduser()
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

    saved = FileHandlerContext()
    saved.parameters = {}
    parameters = _parameters(inputs, outputs, engine)
    with nn.parameter_scope("", {}):  # nnabla takes the parameters' names from the current scope
        for key, leaf, value in parameters:
            nn.parameter.set_parameter(key, leaf)
            saved.parameters[key] = nn.Variable.from_numpy_array(value, need_grad=leaf.need_grad)
        saved.proto = create_proto(contents, variable_batch_size=variable_batch_size)
    (written,) = saved.proto.network
    shapes = {variable.name: variable.shape.dim for variable in written.variable}
    for function in written.function:
        if function.type == "Slice":
            bounds = function.slice_param
            shape = shapes[function.input[0]]
            _free_the_batch(shape, written.batch_size, bounds.start, bounds.stop, bounds.step)
    with atomically(path) as partial, partial.open("wb") as file:
        save_files(saved, get_default_file_savers(), file, ".nnp")


def _free_the_batch(
    shape: Sequence[int], batch_size: int, start: Any, stop: Any, step: Any
) -> None:
    """Let a slice that takes the whole saved batch take any batch whole, by changing `stop`.

    nnabla records `x[:, :n]` with the batch's length, and would drop a larger batch's last rows.
    """
    has_free_batch = shape[0] == -1 and len(stop) == len(shape)
    if has_free_batch and (start[0], stop[0], step[0]) == (0, batch_size, 1):
        stop[0] = _TO_THE_END


def _parameters(
    inputs: Mapping[str, nn.Variable], outputs: Mapping[str, nn.Variable], engine: Engine | None
) -> list[tuple[str, nn.Variable, np.ndarray]]:
    """(name, variable, value) for each leaf that the outputs use, other than the inputs."""
    state = {}
    for scope in [] if engine is None else engine.scopes():
        state.update({v: (scope, local) for local, v in scope.variables().items()})
    ports = Recording(list(outputs.values())).ports
    known = {*inputs.values(), *(port.variable for port in ports if port.linked)}
    leaves = dict.fromkeys(port.variable for port in ports if port.variable not in known)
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
            found.append((name, leaf, read_array(leaf.data)))
        else:
            raise GraphError(f"A variable of shape {leaf.shape} is missing from the inputs.")
    return found
