import nnabla as nn
import nnabla.functions as F
import nnabla.parametric_functions as PF
import numpy as np
import pytest
from nnabla.utils.nnp_graph import NnpLoader
from nnabla.utils.save import save

from nnabla_core import Engine, GraphError, UserError, accelerate, constant, load_nnp
from nnabla_core.export.nnp import save_nnp


def run_nnp(path, x):
    network = NnpLoader(str(path)).get_network("net", batch_size=len(x))
    network.inputs["x"].d = x
    network.outputs["y"].forward()
    return network.outputs["y"].d


@pytest.mark.parametrize("batch", [1, 2, 5])
def test_the_file_holds_the_engines_numbers_and_the_constants(engine_name, batch, tmp_path):
    engine, x = Engine(engine_name), nn.Variable((2, 3))
    with engine.scope("model") as scope:
        y = PF.affine(x, 2) * constant([[2, -3]])
    weights, bias = np.arange(6.0).reshape(3, 2), np.array([0.5, 1.5])
    engine.write({"affine/W": weights, "affine/b": bias}, scope)

    save_nnp(tmp_path / "new" / "a.nnp", "net", {"x": x}, {"y": y}, engine)

    assert not nn.get_parameters(grad_only=False)
    assert [path.name for path in (tmp_path / "new").iterdir()] == ["a.nnp"]
    given = np.random.default_rng(0).normal(size=(batch, 3))
    expected = (given @ weights + bias) * [2, -3]
    np.testing.assert_allclose(run_nnp(tmp_path / "new" / "a.nnp", given), expected, 1e-5)


def test_a_graph_needs_no_engine(tmp_path):
    x = nn.Variable((1, 3))
    y = F.tanh(PF.affine(x, 2))
    x.d = given = np.ones((1, 3))
    y.forward()
    expected = y.d.copy()
    save_nnp(tmp_path / "a.nnp", "net", {"x": x}, {"y": y})
    nn.clear_parameters()
    np.testing.assert_array_equal(run_nnp(tmp_path / "a.nnp", given), expected)


def test_a_refusal_leaves_the_old_file(tmp_path):
    x, path = nn.Variable((1, 3)), tmp_path / "a.nnp"
    path.write_text("old")
    with pytest.raises(GraphError, match="missing from the inputs"):
        save_nnp(path, "net", {"x": x}, {"y": x + nn.Variable((1, 3))})
    with pytest.raises(UserError, match=r"must end in \.nnp"):
        save_nnp(tmp_path / "a.onnx", "net", {"x": x}, {"y": x + 1})
    assert [(p.name, p.read_text()) for p in tmp_path.iterdir()] == [("a.nnp", "old")]


def test_an_accelerated_model_is_saved_under_its_own_names(tmp_path):
    x = nn.Variable.from_numpy_array(np.ones((2, 3), "f4"))
    y = accelerate(F.tanh(PF.affine(x, 2, name="mine")))
    y.forward()
    save_nnp(str(tmp_path / "a.nnp"), "net", {"x": x}, {"y": y})
    nn.clear_parameters()
    np.testing.assert_allclose(run_nnp(tmp_path / "a.nnp", x.d), y.d, 1e-5)
    nn.load_parameters(str(tmp_path / "a.nnp"))
    assert set(nn.get_parameters()) == {"mine/affine/W", "mine/affine/b"}


def test_a_file_that_nnabla_wrote_runs_on_either_engine(engine_name, tmp_path):
    x, path = nn.Variable((2, 3, 5, 5)), tmp_path / "a.nnp"
    h = PF.batch_normalization(PF.convolution(x, 4, (3, 3)), batch_stat=False)
    outputs = {"net": PF.affine(F.relu(h), 2), "other": h}
    networks = [
        {"name": name, "batch_size": 2, "names": {"x": x}, "outputs": {"y": y}}
        for name, y in outputs.items()
    ]
    save(str(path), {"networks": networks})
    own = nn.get_parameters()["affine/W"]
    own.d = 7

    given = np.random.default_rng(0).normal(size=(3, 3, 5, 5))
    result = load_nnp(path, "net", batch_size=3, engine=engine_name)(x=given)["y"]
    assert (own.d == 7).all()
    nn.clear_parameters()
    np.testing.assert_allclose(result, run_nnp(path, given), 1e-4)
    with pytest.raises(UserError, match="network=: net, other"):
        load_nnp(path)
    with pytest.raises(UserError, match="is missing"):
        load_nnp(tmp_path / "b.nnp")


def test_a_slice_of_columns_keeps_every_row_of_a_larger_batch(engine_name, tmp_path):
    x = nn.Variable((2, 3))
    y = F.tanh(PF.affine(x, 3, w_init=np.eye(3)))[:, 1:]
    given = np.random.default_rng(0).normal(size=(5, 3))
    network = {"name": "net", "batch_size": 2, "names": {"x": x}, "outputs": {"y": y}}
    save(str(tmp_path / "theirs.nnp"), {"networks": [network]})
    save_nnp(tmp_path / "ours.nnp", "net", {"x": x}, {"y": y})
    np.testing.assert_allclose(run_nnp(tmp_path / "ours.nnp", given), np.tanh(given)[:, 1:], 1e-5)

    run = load_nnp(tmp_path / "theirs.nnp", batch_size=5, engine=engine_name)
    np.testing.assert_allclose(run(x=given)["y"], np.tanh(given)[:, 1:], 1e-5)
