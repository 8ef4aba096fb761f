"""Weights pass to a new run by the names on their axes."""

import numpy as np
import pytest

from nnabla_core import Engine, UserError
from nnabla_core.run import NamedAxis, transfer_weights


def engine_with(**shapes):
    engine = Engine("nnabla", "cpu")
    scope = engine.scope("net")
    for name, shape in shapes.items():
        scope.buffer(name, np.full(shape, -1))
    return engine


def test_rows_follow_their_names_and_new_names_start_fresh(capsys):
    engine = engine_with(label=(3, 2), bias=(2,))
    weights = {"net/label": np.array([[1, 1], [2, 2], [3, 3], [4, 4]]), "net/bias": np.ones(2)}
    classes = NamedAxis("classes", "*/label", 0, ["b", "c", "d", "e"], ["a", "e", "b"])
    transfer_weights(engine, weights, [classes])
    assert engine.read()["net/label"][:, 0].tolist() == [-1, 4, 1]
    assert engine.read()["net/bias"].tolist() == [1, 1]
    assert "kept: e, b; new: a; dropped: c, d" in capsys.readouterr().out


def test_a_linear_map_computes_the_same_after_any_reordering_of_inputs_and_outputs():
    random = np.random.default_rng(0)
    old = random.normal(size=(2, 4, 3)).astype("f4")
    inputs, outputs = [2, "new", 0, 3, 1], [1, 2, 0]
    engine = engine_with(W=(2, 5, 3))
    axes = [
        NamedAxis("observations", "net/W", -2, range(4), inputs, fill=0.0),
        NamedAxis("actions", "net/W", -1, range(3), outputs),
    ]
    transfer_weights(engine, {"net/W": old}, axes)
    x = random.normal(size=4)
    shuffled = np.array([99 if name == "new" else x[name] for name in inputs])
    np.testing.assert_allclose(shuffled @ engine.read()["net/W"], (x @ old)[:, outputs])


def test_a_repeated_name_is_matched_in_order_and_no_shared_name_is_no_error():
    engine = engine_with(a=(3,), b=(2,))
    axes = [NamedAxis("parts", "net/a", 0, "xxy", "yxx"), NamedAxis("kinds", "net/b", 0, "p", "qr")]
    transfer_weights(engine, {"net/a": np.arange(3), "net/b": np.ones(1)}, axes)
    assert engine.read()["net/a"].tolist() == [2, 0, 1]
    assert engine.read()["net/b"].tolist() == [-1, -1]


def test_a_scope_may_start_from_another_and_named_or_optional_weights_may_be_on_one_side():
    engine = engine_with(W=(2,), label=(2, 2), head=(1,))
    weights = {"average/W": np.ones(2), "average/old_head": np.ones(1), "net/W": np.zeros(2)}
    classes = NamedAxis("classes", "*/label", 0, [], ["a", "b"], fill=0.0)
    transfer_weights(engine, weights, [classes], {"net": "average"}, optional=["net/*head"])
    state = {name: value.sum() for name, value in engine.read().items()}
    assert state == {"net/W": 2, "net/label": 0, "net/head": -1}


@pytest.mark.parametrize(
    "change",
    [{"net/W": np.ones(3)}, {"net/more": np.ones(1)}, {"net/label": np.ones((1, 5))}],
)
def test_any_other_misfit_is_refused_by_name_and_changes_nothing(change):
    engine = engine_with(W=(2,), label=(2, 2))
    weights = {"net/W": np.ones(2), "net/label": np.ones((1, 2)), **change}
    with pytest.raises(UserError, match=next(iter(change))):
        transfer_weights(engine, weights, [NamedAxis("classes", "*/label", 0, "a", "ab")])
    assert all((value == -1).all() for value in engine.read().values())
