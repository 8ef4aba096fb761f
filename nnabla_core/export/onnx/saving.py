"""Write an ONNX file, after checking it against the model."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import nnabla as nn
import numpy as np

from nnabla_core.engine.engine import Engine
from nnabla_core.errors import RunError, UserError
from nnabla_core.export.onnx.free_batch import Build, capture_free
from nnabla_core.graph.step import Step
from nnabla_core.io.files import atomically
from nnabla_core.io.outputs import check_output
from nnabla_core.io.progress import say

_TOLERANCE = 1e-3  # of an output's largest value: rounding stays far below it, a wrong rule not
_MOST_BYTES = 2**31  # Protocol Buffers' limit


def save_onnx(
    path: str | os.PathLike[str],
    name: str,
    build: Build,
    examples: Mapping[str, np.ndarray],
    engine: Engine,
    notes: Mapping[str, Any] | None = None,
    integer_outputs: Collection[str] = (),
    origins: Mapping[str, np.ndarray] | None = None,
) -> None:
    """Write the graph that `build(**inputs)` makes, with `engine`'s weights, for any batch size.

    `build` returns the outputs by name, and is called for several batch sizes. `examples` has a
    few realistic rows of each input: they give its shape and type, and the file is written only
    if it gives the model's answer for them. `notes` become the file's metadata, as JSON.
    Outputs are float32, but for the int64 `integer_outputs`. The file subtracts an input's entry
    in `origins` in float64, before `build`'s graph, so numbers far from zero keep their digits.
    """
    path = Path(path)
    origins = {key: np.asarray(origin, np.float64) for key, origin in (origins or {}).items()}
    if find_spec("onnx") is None:
        raise UserError("ONNX needs the extra 'onnx': run pip install '.[onnx]' in the checkout.")
    from nnabla_core.export.onnx.conversion import to_model

    check_output(path)
    program = capture_free(name, build, {k: x.shape[1:] for k, x in examples.items()}, engine)
    if sum(leaf.value.nbytes for leaf in program.leaves.values()) >= _MOST_BYTES:
        raise UserError("The weights exceed the 2 GB that an ONNX file holds. Export an .nnp.")
    model = to_model(name, program, examples, integer_outputs, origins, notes or {})

    variables = {key: nn.Variable(x.shape) for key, x in examples.items()}
    shifted = {key: x - origins[key] if key in origins else x for key, x in examples.items()}
    expected = engine.compile(Step(f"{name}/onnx", variables, build(**variables)))(**shifted)
    runtime, results = _run(model, examples)
    pairs = zip(program.outputs, results)
    difference = max(_difference(key, result, np.asarray(expected[key])) for key, result in pairs)
    with atomically(path) as partial:
        partial.write_bytes(model.SerializeToString())
    say(f"Checked by {runtime}: the file is within {difference:.1e} of the model.")


def _run(model: Any, inputs: Mapping[str, np.ndarray]) -> tuple[str, list[np.ndarray]]:
    """The runtime's name, and the model's outputs in order."""
    if find_spec("onnxruntime") is None:
        from onnx.reference import ReferenceEvaluator

        outputs: Any = ReferenceEvaluator(model).run(None, dict(inputs))
        return "onnx's reference evaluator", outputs
    import onnxruntime

    content = model.SerializeToString()
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    return "onnxruntime", session.run(None, dict(inputs))


def _difference(name: str, result: np.ndarray, expected: np.ndarray) -> float:
    """The largest difference of one output, if it is small enough to be rounding."""
    if not np.isfinite(expected).all():
        raise RunError(f"The model's '{name}' is not finite, so nothing was exported.")
    difference = np.abs(result - expected).max() if result.shape == expected.shape else np.inf
    if not difference <= _TOLERANCE * max(np.abs(expected).max(), 1):
        raise RunError(
            f"In ONNX, '{name}' would differ from the model's by {difference:.2g}, so nothing was "
            "written. Export an .nnp instead, and report this."
        )
    return float(difference)
