"""Turn a captured program into an ONNX model, one rule for each node."""

from __future__ import annotations

import json
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from onnx import helper

from nnabla_core.errors import GraphError
from nnabla_core.export.onnx import arrays, elementwise, layers  # noqa: F401  (they fill RULES)
from nnabla_core.export.onnx.builder import RULES, OnnxCall, OnnxGraph, Tensor
from nnabla_core.export.onnx.free_batch import Batched, FreeProgram, Length

_OPSET = 17
_IR_VERSION = 8  # the one of that opset, so that older runtimes open the file
_BATCH = Batched(1, 0)


def to_model(
    name: str,
    program: FreeProgram,
    examples: Mapping[str, np.ndarray],
    integer_outputs: Collection[str],
    origins: Mapping[str, np.ndarray],
    notes: Mapping[str, Any],
) -> onnx.ModelProto:
    """The model. Its inputs have the types of `examples`, and `notes` are its metadata, as JSON."""
    lacking = {node.function: node for node in program.nodes if node.function not in RULES}
    if lacking:
        raise GraphError(f"There is no ONNX rule for {', '.join(map(str, lacking.values()))}.")
    graph = OnnxGraph(batch_input=next(iter(examples)))
    tensors = _sources(graph, program, examples, origins)
    for node in program.nodes:
        inputs = [tensors[number] for number in node.inputs]
        results = RULES[node.function](OnnxCall(graph, node), *inputs, **node.args)
        results = [results] if isinstance(results, Tensor) else results
        for number, result, shape in zip(node.outputs, results, node.shapes):
            tensors[number] = replace(result, shape=shape)

    outputs = []
    for key, number in program.outputs.items():
        dtype = np.int64 if key in integer_outputs else np.float32
        graph.name_output(tensors[number].cast(dtype), key)
        outputs.append(_declared(key, dtype, tensors[number].shape))
    declared = [_declared(key, x.dtype, (_BATCH, *x.shape[1:])) for key, x in examples.items()]
    model = helper.make_model(
        helper.make_graph(graph.nodes, name, declared, outputs, graph.weights),
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
        producer_name="nnabla-lab",
    )
    helper.set_model_props(model, {key: json.dumps(value) for key, value in notes.items()})
    return model


def _sources(
    graph: OnnxGraph,
    program: FreeProgram,
    examples: Mapping[str, np.ndarray],
    origins: Mapping[str, np.ndarray],
) -> dict[int, Tensor]:
    """The inputs, weights and constants as float32 tensors, by their numbers in the program."""
    tensors = {}
    for key, number in program.inputs.items():
        tensor = Tensor(graph, key)
        if key in origins:
            tensor = tensor.cast(np.float64) - graph.constant(origins[key], np.float64)
        tensors[number] = replace(tensor.cast(np.float32), shape=(_BATCH, *examples[key].shape[1:]))
    for number, leaf in program.leaves.items():
        tensor = graph.constant(leaf.value)
        if leaf.shape != leaf.value.shape:
            tensor = tensor.op("Expand", graph.integers(leaf.shape))
        tensors[number] = replace(tensor, shape=leaf.shape)
    return tensors


def _declared(name: str, dtype: Any, shape: tuple[Length, ...]) -> onnx.ValueInfoProto:
    lengths = [_dimension(length) for length in shape]
    element_type = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, element_type, lengths)


def _dimension(length: Length) -> int | str | None:
    if length == _BATCH:
        return "batch"
    return None if isinstance(length, Batched) else length
