import nnabla as nn
import nnabla.functions as F
import nnabla.parametric_functions as PF
import numpy as np
import pytest

from nnabla_core import accelerate, compile_graph
from tests.support import assert_close


def resnet(x):
    h = F.max_pooling(F.relu(PF.convolution(x, 8, (3, 3), (1, 1), name="stem")), (2, 2))
    inner = PF.batch_normalization(PF.convolution(h, 8, (3, 3), (1, 1), name="a"), batch_stat=False)
    h = F.relu(h + PF.depthwise_convolution(inner, (3, 3), (1, 1)))
    return F.softmax(PF.affine(F.average_pooling(h, h.shape[2:]), 5))


def unet(x):
    top = F.swish(PF.group_normalization(PF.convolution(x, 8, (3, 3), (1, 1), name="in"), 2))
    low = PF.convolution(top, 8, (3, 3), (1, 1), (2, 2), name="down")
    ups = PF.deconvolution(low, 4, (2, 2), stride=(2, 2)), F.interpolate(low, scale=(2, 2))
    return PF.convolution(F.concatenate(top, *ups, axis=1), 3, (1, 1), name="out")


def transformer(x):
    tokens = F.transpose(F.reshape(x, (2, 12, 16)), (1, 0, 2))
    attended, _ = PF.multi_head_attention(tokens, tokens, tokens, num_heads=4)
    h = PF.layer_normalization(tokens + attended, batch_axis=(0, 1))
    return F.gelu(PF.affine(h, 6, base_axis=2))


def recurrent(x):
    h = c = F.constant(0, (2, 6))
    for row in F.split(x, axis=1):
        h, c = PF.lstm_cell(F.reshape(row, (2, -1)), h, c, 6, name="cell")
    return h


@pytest.mark.parametrize("network", [resnet, unet, transformer, recurrent])
def test_ordinary_networks_match_nnablas_forward(network, engine_name):
    x, data = nn.Variable((2, 3, 8, 8)), np.random.default_rng(0).normal(size=(2, 3, 8, 8))
    y = network(x)
    result = compile_graph({"x": x}, {"y": y}, engine=engine_name)(x=data)["y"]
    x.d = data
    y.forward()
    assert isinstance(result, np.ndarray)
    assert_close(result, y.d)


def test_a_call_sees_weights_loaded_after_compiling(engine_name):
    x = nn.Variable((1, 2))
    run = compile_graph({"x": x}, {"y": PF.affine(x, 1)}, engine=engine_name)
    first = run(x=[[1, 2]])["y"]
    kept = first.copy()
    nn.get_parameters()["affine/W"].d = [[10], [100]]
    assert run(x=[[1, 2]])["y"] == 210
    assert first == kept


def test_assigns_and_batch_statistics_reach_the_users_variables(engine_name):
    x, calls = nn.Variable((2, 1)), nn.Variable.from_numpy_array(np.zeros(1, np.float32))
    outputs = {"y": PF.batch_normalization(x), "calls": F.assign(calls, calls + 1)}
    run = compile_graph({"x": x}, outputs, engine=engine_name)
    assert [run(x=[[1], [3]])["calls"] for _ in range(2)] == [1, 2]
    assert calls.d == 2
    assert_close(nn.get_parameters(grad_only=False)["bn/mean"].d, [[2 * (1 - 0.9**2)]])


def test_each_call_draws_new_noise(engine_name):
    run = compile_graph({}, {"y": F.rand(shape=(3,))}, engine=engine_name)
    assert not np.array_equal(run()["y"], run()["y"])


def test_a_call_follows_rewiring_to_new_parameters(engine_name):
    x = nn.Variable((2, 3))
    h = PF.affine(x, 4, name="old")
    y = F.sum(F.reshape(h, (8,)) ** 2)
    run = compile_graph({"x": x}, {"y": y}, engine=engine_name)
    before = run(x=np.ones((2, 3)))["y"]
    h.rewire_on(PF.affine(F.sin(x), 4, name="new"))
    weights = nn.get_parameters()["new/affine/W"].d
    expected = np.sum((np.sin(np.ones((2, 3))) @ weights) ** 2)
    assert_close(run(x=np.ones((2, 3)))["y"], expected)
    assert before != pytest.approx(expected)


def test_variables_that_share_an_array_see_each_others_values(engine_name):
    x = nn.Variable((2, 3))
    h = F.tanh(x).apply(persistent=True)
    flat = h.reshape((6,), unlink=True)
    carried = nn.Variable((2, 3)).apply(data=h.data)
    run = compile_graph({"x": x}, {"y": F.sum(h) + F.sum(flat**2) * F.sum(carried)}, engine_name)
    for value in np.tanh([1, 2]):
        assert_close(run(x=np.full((2, 3), np.arctanh(value)))["y"], 6 * value + 36 * value**3)


def test_an_accelerated_variable_counts_as_its_original(engine_name):
    x = nn.Variable((2, 3))
    run = compile_graph({"x": x}, {"y": accelerate(F.tanh(x)) + 1}, engine=engine_name)
    assert_close(run(x=np.ones((2, 3)))["y"], np.full((2, 3), np.tanh(1) + 1))


def test_a_graph_may_be_deeper_than_pythons_recursion_limit():
    y = x = nn.Variable(())
    for _ in range(1200):
        y = y + 1
    assert compile_graph({"x": x}, {"y": y}, engine="nnabla")(x=0)["y"] == 1200
