"""What scripts do to ordinary Variables, done to an accelerated graph and to its results."""

import nnabla as nn
import nnabla.functions as F
import nnabla.parametric_functions as PF
import numpy as np
import pytest
from nnabla.utils.nnp_graph import NnpLoader
from nnabla.utils.save import save

from nnabla_core import GraphError, accelerate, grad
from nnabla_core.engine.acceleration import stages
from nnabla_core.engine.variables import data_of
from tests.nnabla_core.accelerate.scripts import check, classifier, network, noise, train
from tests.support import assert_close


def walked_to(variable, name):
    """The output of the function of this type, found as nnabla's graph tools find it."""
    found = []
    variable.visit(lambda f: found.extend(f.outputs) if f.info.type_name == name else None)
    return found.pop()


@pytest.mark.parametrize("place", ["input", "parameter", "held", "walked to", "root", "result"])
def test_a_graph_may_be_rewired_anywhere(place):
    def script(wrap):
        x = noise(6, 4)
        h = PF.affine(F.reshape(x, (6, 4)), 4, name="body")
        flat = F.reshape(F.dropout(F.sin(h), 0.25), (6, 4))
        plain = F.mean(network(flat) ** 2)
        loss = wrap(plain)
        yield from train(loss, 2)
        old = {
            "input": lambda: x,
            "parameter": lambda: nn.parameter.pop_parameter("body/affine/W"),
            "held": lambda: h,
            "walked to": lambda: walked_to(plain, "Sin"),
            "root": lambda: plain,
            "result": lambda: loss,
        }[place]()
        new = F.tanh(PF.affine(noise(1, 3), old.size, name="new"))
        old.rewire_on(F.reshape(new, old.shape, inplace=False))
        del old
        yield from train(loss, 2)

    check(script)


def test_a_result_may_feed_another_graph_which_is_accelerated_in_turn():
    def script(wrap):
        features = nn.Variable((6, 3)).apply(persistent=True)
        loss = F.mean(PF.affine(features, 2) ** 2)
        features.rewire_on(wrap(network(noise(6, 4))))
        yield from train(loss, 2)
        yield from train(wrap(loss), 2)
        yield features.d

    check(script)


def test_item_assignment_after_accelerating_counts():
    def script(wrap):
        h = F.tanh(noise(2, 3))
        total = wrap(F.sum(h))
        total.forward()
        h[0] = 5
        total.forward()
        yield total.d

    check(script)


def test_a_variable_that_the_script_finds_later_is_kept_and_may_be_frozen():
    def script(wrap):
        plain = F.mean(PF.affine(F.sin(network(noise(6, 4))), 2) ** 2)
        loss = wrap(plain)
        loss.forward()
        sine = walked_to(plain, "Sin")
        loss.forward()
        loss.backward()
        yield from (sine.d, sine.g)
        walked_to(plain, "Tanh").need_grad = False
        yield from train(loss, 2)

    check(script)


def test_walking_or_accelerating_the_graph_again_compiles_nothing(monkeypatch):
    plain = classifier()[-1]
    loss = accelerate(plain)
    list(train(loss, 2))
    monkeypatch.setattr(stages, "_executables", {})
    again = accelerate(plain)
    walked_to(plain, "Tanh")
    list(train(loss, 2))
    assert not stages._executables
    again.forward()
    hidden = data_of(walked_to(plain, "Tanh"))
    assert np.isnan(hidden.data).all()  # neither took the other for the script


def test_arrays_may_be_replaced_and_results_unlinked():
    def script(wrap):
        x = noise(6, 4, need_grad=True)
        pred = wrap(network(x))
        twin = pred.get_unlinked_variable(need_grad=True)
        loss = F.mean(twin**3)
        for _ in range(2):
            x.data = noise(6, 4).data
            x.grad = nn.NdArray.from_numpy_array(np.zeros((6, 4), "f4"))
            pred.forward()
            loss.forward()
            twin.grad.zero()
            loss.backward()
            pred.backward(grad=None)
            yield from (loss.d, x.g)

    check(script)


def test_nnablas_save_writes_the_original_graph(tmp_path):
    x, label, pred, loss = classifier(test=True)
    pred, loss = accelerate([pred, loss])
    outputs = {"loss": loss, "pred": pred, "more": F.softmax(pred)}
    names = {"x": x, "label": label}
    contents = {"networks": [{"name": "n", "batch_size": 6, "outputs": outputs, "names": names}]}
    save(str(tmp_path / "n.nnp"), contents)
    nn.forward_all(list(outputs.values()))

    nn.clear_parameters()
    loaded = NnpLoader(str(tmp_path / "n.nnp")).get_network("n")
    assert loaded.inputs.keys() == names.keys()
    assert "hidden/affine/W" in nn.get_parameters()
    for name, variable in names.items():
        loaded.inputs[name].d = variable.d
    for name, variable in outputs.items():
        loaded.variables[name].forward()
        assert_close(loaded.variables[name].d, variable.d, 1e-5, name)


def test_graph_def_rebuilds_the_original_graph():
    x = noise(6, 4)
    y = accelerate(network(x, test=True))
    rebuilt = nn.graph_def.create_graph_from_variable("n", y)(x)
    nn.forward_all([y, rebuilt])
    assert_close(rebuilt.d, y.d)


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda x, y: nn.grad([y], [x]), "nn.grad cannot pass"),
        (lambda x, y: nn.grad([F.sum(y * x)], [x]), "nn.grad cannot pass"),
        (lambda x, y: grad(y * x, x), "nn.grad cannot pass"),
        (lambda x, y: y.no_grad(), "Convert the original"),
    ],
)
def test_building_a_second_graph_from_a_result_is_refused(misuse, message):
    x = noise(3, need_grad=True)
    with pytest.raises(GraphError, match=message):
        misuse(x, accelerate(F.tanh(x)))


def test_nn_grad_works_after_a_result():
    x = noise(3, need_grad=True)
    y = accelerate(F.tanh(x))
    (slope,) = nn.grad([F.sum(y**2)], [y])
    slope.forward()
    assert_close(slope.d, 2 * np.tanh(x.d))
