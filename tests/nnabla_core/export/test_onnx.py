import json

import nnabla as nn
import nnabla.functions as F
import nnabla.parametric_functions as PF
import numpy as np
import onnxruntime
import pytest
from onnx.reference import ReferenceEvaluator

from nnabla_core import Engine, GraphError, RunError, UserError, constant
from nnabla_core.export.onnx import conversion, saving
from nnabla_core.io import save_onnx

UNARY = """identity abs exp erf sin cos tanh sigmoid floor ceil unlink relu leaky_relu elu softsign
hard_sigmoid round relu6 hard_tanh selu softplus log_sigmoid swish mish gelu softmax log_softmax
global_average_pooling flip sign"""
COMPARISONS = ["equal", "not_equal", "greater", "greater_equal", "less", "less_equal"]
BINARY = ["add2", "sub2", "mul2", "minimum2", "maximum2", "add_n", "mul_n", *COMPARISONS]
SCALAR = ["add", "mul", "r_sub", "r_pow", "minimum", "maximum", *COMPARISONS]


def every_function(x, label):
    """x is (batch, 4, 6, 6)."""
    batch = x.shape[0]
    halves = F.round(2 * x) / 2
    positive = F.abs(x) + 0.5
    column = F.reshape(label, (batch, 1))
    return {
        **{name: getattr(F, name)(4 * halves) for name in UNARY.split()},
        **{name: getattr(F, name)(halves, F.flip(halves)) for name in BINARY},
        **{f"{name}_scalar": getattr(F, f"{name}_scalar")(halves, 0.5) for name in SCALAR},
        "halves": F.round(halves),
        "positive": F.log(positive) + positive**x + positive**-0.5 + x / positive + 2 / positive,
        "broadcast_add": F.bc_add2(x, x[:, :1]),
        "where": F.where(F.greater_scalar(label, 1), x, -x),
        "filled": F.constant(3, (batch, 2)) + F.reshape(F.arange(1, 2, 0.5), (1, 2)),
        "repeated_constant": constant(np.tile([[1, 2]], (batch, 1))),
        "folded": F.reshape(F.reshape(x, (batch * 4, 36))[:, 3:], (batch, -1)),
        "doubled": F.concatenate(x, 2 * x, axis=0)[batch:],
        "transpose": F.transpose(x, (0, 3, 1, 2)),
        "broadcast": F.broadcast(constant([[1, 2]]), (batch, 2)),
        "tile": F.tile(x, (2, 1)) + F.tile(x[:1], (batch, 1, 2, 1))[:, :, :1] * 0,
        "stack": F.stack(*F.split(x, axis=1)[::-1], axis=2),
        "slices": F.concatenate(x[:, ::-2, 1:-2, 4:1:-1], x[:, -1:, -3:, ::2], axis=1),
        **{mode: F.pad(x, (1, 2, 0, 1), mode, 3) for mode in ("constant", "reflect", "repeat")},
        "embed": PF.embed(label, 3, 5),
        "gather": F.gather(x, constant([2, 0]), axis=1),
        "one_hot": F.one_hot(column, (3,)),
        "sums": F.sum(x, (1, 3)) + F.mean(x, (1, 2)) + F.prod(x[:, :2, :2], (1, 2)),
        "extremes": F.stack(*F.max(x, 1, with_index=True), F.min(x, 1, only_index=True), axis=1),
        "cumsum": F.cumsum(x, 2, exclusive=True, reverse=True),
        "affine": PF.affine(x, (2, 3), base_axis=2),
        "matmul": F.batch_matmul(x, x[:, :, :3], transpose_b=True),
        "conv": PF.convolution(x, 6, (3, 2), (1, 0), (2, 1), (1, 2), group=2, name="conv"),
        "conv_of_rows": PF.convolution(x, 2, (3,), base_axis=2, name="rows"),
        "deconv": PF.deconvolution(x, 2, (3, 3), (1, 1), (2, 2), output_padding=(1, 0)),
        "depthwise": PF.depthwise_convolution(x, (3, 3), multiplier=2),
        "max_pool": F.max_pooling(x, (3, 3), (2, 2), pad=(1, 1)),
        "mean_pool": F.average_pooling(x, (3, 3), (2, 2), pad=(1, 1)),
        "inner_pool": F.average_pooling(x, (3, 3), pad=(1, 1), including_pad=False),
        "unpool": F.unpooling(x, (2, 3)),
        "batch_norm": PF.batch_normalization(x, batch_stat=False),
        "layer_norm": PF.layer_normalization(x, no_bias=True),
        "instance_norm": PF.instance_normalization(x, no_scale=True),
        "group_norm": PF.group_normalization(x, 2),
    }


def rows(count):
    random = np.random.default_rng(count)
    x = random.normal(size=(count, 4, 6, 6)).astype(np.float32)
    return {"x": x, "label": random.integers(3, size=count)}


def variables(arrays):
    return {name: nn.Variable.from_numpy_array(x.astype(np.float32)) for name, x in arrays.items()}


def test_every_rule_gives_nnablas_answer_at_any_batch_size(tmp_path):
    engine = Engine("nnabla")
    scope = engine.scope("net")

    def build(**inputs):
        with scope:
            return {f"out/{name}": y for name, y in every_function(**inputs).items()}

    functions = set()
    F.sink(*build(**variables(rows(2))).values()).visit(lambda f: functions.add(f.info.type_name))
    assert functions - {"Sink"} == set(conversion.RULES)
    random = np.random.default_rng(0)
    engine.write({name: random.uniform(0.1, 1, shape) for name, shape in engine.shapes().items()})
    notes = {"classes": ["a", "é"]}
    save_onnx(tmp_path / "all.onnx", "all", build, rows(3), engine, notes, ["out/one_hot"])

    session = onnxruntime.InferenceSession(tmp_path / "all.onnx")
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == ["a", "é"]
    described = [(x.name, x.type, x.shape) for x in session.get_inputs()]
    assert described == [
        ("x", "tensor(float)", ["batch", 4, 6, 6]),
        ("label", "tensor(int64)", ["batch"]),
    ]
    for count in (1, 7):
        expected = build(**variables(rows(count)))
        nn.forward_all(list(expected.values()))
        results = dict(zip(expected, session.run(list(expected), rows(count))))
        assert results["out/one_hot"].dtype == np.int64
        for name, y in expected.items():
            assert results[name].shape == y.shape, name
            np.testing.assert_allclose(results[name], y.d, rtol=1e-4, atol=1e-5, err_msg=name)


@pytest.mark.parametrize(
    ("function", "complaint"),
    [
        (lambda x: x + F.randn(shape=x.shape), "no ONNX rule for Randn"),
        (lambda x: x / len(x.d), "depends on the batch size"),
        (lambda x: F.stack(*F.split(x)), "other functions at each batch size"),
        (lambda x: constant(np.arange(x.shape[0])) + F.sum(x, (1, 2, 3)), "other values"),
        (lambda x: F.max_pooling(x, (4, 4), ignore_border=False), "ignore_border=False"),
    ],
)
def test_what_onnx_cannot_express_is_refused_by_name(tmp_path, function, complaint):
    examples = {"x": rows(2)["x"]}
    with pytest.raises(GraphError, match=complaint):
        save_onnx(
            tmp_path / "x.onnx", "x", lambda x: {"y": function(x)}, examples, Engine("nnabla")
        )
    assert not list(tmp_path.iterdir())


def save_tanh(path):
    save_onnx(path, "x", lambda x: {"y": F.tanh(x)}, {"x": rows(2)["x"]}, Engine("nnabla"))


@pytest.mark.parametrize("missing", ["", "onnxruntime"])
def test_a_file_that_differs_from_the_model_is_not_written(tmp_path, monkeypatch, missing):
    monkeypatch.setattr(saving, "find_spec", lambda name: None if name == missing else name)
    save_tanh(tmp_path / "right.onnx")
    monkeypatch.setitem(conversion.RULES, "Tanh", lambda call, x: x.op("Sigmoid"))
    with pytest.raises(RunError, match="'y' would differ"):
        save_tanh(tmp_path / "wrong.onnx")
    assert [path.name for path in tmp_path.iterdir()] == ["right.onnx"]


def test_without_onnx_the_message_names_the_extra(tmp_path, monkeypatch):
    monkeypatch.setattr(saving, "find_spec", lambda name: None)
    with pytest.raises(UserError, match=r"\.\[onnx\]"):
        save_tanh(tmp_path / "x.onnx")


def test_an_input_far_from_zero_keeps_its_digits(tmp_path):
    origin = np.array([1e9, -3e8])
    offsets = np.array([[0.25, 1.5], [-0.75, 0.125]])
    path = tmp_path / "far.onnx"
    examples = {"x": origin + offsets}
    save_onnx(
        path, "far", lambda x: {"y": 2 * x}, examples, Engine("nnabla"), origins={"x": origin}
    )
    (y,) = ReferenceEvaluator(str(path)).run(None, {"x": origin - offsets})
    np.testing.assert_array_equal(y, -2 * offsets)
