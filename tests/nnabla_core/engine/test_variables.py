"""Ordinary nnabla code means the same under either engine as it does in nnabla alone."""

import nnabla as nn
import nnabla.functions as F
import nnabla.parametric_functions as PF
import nnabla.solvers as S
import numpy as np
import pytest

from nnabla_core import Engine, GraphError, Momentum, Scope, Step, constant
from tests.support import assert_close

DATA = np.float32(np.random.default_rng(0).normal(size=(3, 4, 6)))


def weight(name, shape):
    first = np.random.default_rng(list(name.encode())).normal(size=shape)
    return nn.parameter.get_parameter_or_create(name, shape, np.float32(first))


def layer(x, name="layer"):
    return F.affine(x, weight(name, (x.shape[1], 3)))


def trained_and_assigned(x, outside):
    """As nnabla's published StyleGAN2 keeps dlatent_avg."""
    w = layer(x)
    average = weight("dlatent_avg", (1, 3))
    moved = F.assign(average, 0.5 * average + 0.5 * F.mean(w, 0, keepdims=True))
    return F.mean((w + 0 * moved) ** 2)


def assigned_and_then_used(x, outside):
    gain = weight("gain", (1, 3))
    moved = F.assign(gain, F.identity(0.9 * gain).apply(need_grad=False))
    return F.mean((0 * moved + layer(x) * gain) ** 2)


def assigned_outside_every_scope(x, outside):
    return F.mean((layer(x) * F.assign(outside, outside + 1)) ** 2)


def assigned_through_a_reshape(x, outside):
    total = nn.parameter.get_parameter_or_create("total", (3,), np.zeros(3), need_grad=False)
    row = F.reshape(total, (1, 3))
    h = layer(x)
    return F.mean((h + 0 * F.assign(row, row + F.mean(h, 0, keepdims=True))) ** 2)


def with_an_unlinked_variable(x, outside):
    h = layer(x)
    return F.mean(h * F.tanh(h.get_unlinked_variable(need_grad=False)))


def with_an_unlinked_parameter(x, outside):
    w = weight("w", (6, 3))
    return F.mean(F.affine(x, w) * F.affine(x, w.get_unlinked_variable(need_grad=False)))


def need_grad_set_after_building(x, outside):
    early = weight("early", (6, 3)).apply(need_grad=False)
    loss = F.mean(layer(F.tanh(F.affine(x, early))) ** 2)
    early.need_grad = True
    return loss


def need_grad_cleared_after_building(x, outside):
    h = F.tanh(layer(x, "first"))
    loss = F.mean(layer(h, "second") ** 2) + F.mean(layer(x, "first"))
    h.need_grad = False
    return loss


def with_two_item_assignments(x, outside):
    h = layer(x) * 1
    h[:, 1] = 0
    h[0] = layer(x, "row")[1]
    return F.mean(h**2)


def cleared_stays_cleared_when_an_input_is_set_later(x, outside):
    early = weight("early", (6, 3)).apply(need_grad=False)
    h = F.affine(x, early)
    stopped = F.tanh(h).apply(need_grad=False)
    loss = F.mean(h * stopped * layer(x))
    early.need_grad = True
    return loss


def with_item_assignment(x, outside):
    h = layer(x) * 1
    h[:, 1] = 0
    return F.mean(h**2)


def by_nnabla_alone(build):
    x = nn.Variable(DATA.shape[1:])
    outside = constant([[0.0]])
    with Scope("model") as scope:
        loss = build(x, outside)
    solver = S.Momentum(0.05)
    solver.set_parameters(scope.parameters())
    for batch in DATA:
        x.d = batch
        loss.forward()
        solver.zero_grad()
        loss.backward()
        solver.update()
    return {**scope.variables(), "outside": outside}


@pytest.mark.parametrize(
    "build",
    [
        trained_and_assigned,
        assigned_and_then_used,
        assigned_outside_every_scope,
        assigned_through_a_reshape,
        with_an_unlinked_variable,
        with_an_unlinked_parameter,
        need_grad_set_after_building,
        need_grad_cleared_after_building,
        cleared_stays_cleared_when_an_input_is_set_later,
        with_item_assignment,
        with_two_item_assignments,
    ],
)
def test_training_leaves_the_variables_as_a_plain_nnabla_loop_does(engine_name, build):
    engine = Engine(engine_name)
    x = nn.Variable(DATA.shape[1:])
    outside = constant([[0.0]])
    with engine.scope("model") as scope:
        loss = build(x, outside)
    update = engine.compile(Step("train", {"x": x}, loss=loss, solver=Momentum(scope, 0.05)))
    for iteration, batch in enumerate(DATA):
        update(iteration, x=batch)
    variables = {**scope.variables(), "outside": outside}
    for name, expected in by_nnabla_alone(build).items():
        assert_close(variables[name].d, expected.d, 1e-5, name)


class Model:
    """w, which starts at [1, 2] and which each `train` lowers by 1."""

    def __init__(self, engine_name):
        self.engine = Engine(engine_name)
        self.scale = constant([1.0, 1.0])
        with self.engine.scope("model") as self.scope:
            self.w = nn.parameter.get_parameter_or_create("w", (2,), np.float32([1, 2]))
            self.v = nn.parameter.get_parameter_or_create("v", (2,), np.float32([0, 0]))
        solver = Momentum(self.scope, 1.0, momentum=0)
        loss = F.sum(self.w * self.scale + self.v)
        self.train = self.engine.compile(Step("train", loss=loss, solver=solver))

    def read(self, name="w"):
        return self.engine.read(self.scope)[name].tolist()


@pytest.fixture
def model(engine_name):
    return Model(engine_name)


def test_nnablas_parameter_files_hold_and_set_the_trained_weights(model, tmp_path):
    path = str(tmp_path / "weights.h5")
    model.train()
    with model.scope:
        nn.save_parameters(path)
    model.train()
    assert model.w.d.tolist() == [-1, 0]
    with model.scope:
        nn.load_parameters(path)
    assert model.read() == [0, 1]
    model.train()
    assert model.read() == [-1, 0]


def test_each_way_of_setting_a_variable_reaches_the_engine(model):
    view = model.w.d
    changes = [
        lambda: view.fill(7),
        lambda: setattr(model.w, "d", 7),
        lambda: model.w.data.fill(7),
        lambda: F.assign(model.w, constant([7, 7])).forward(),
        lambda: model.engine.write({"w": [7, 7], "v": [0, 0]}, model.scope),
        lambda: setattr(model.w, "data", nn.NdArray.from_numpy_array(np.float32([7, 7]))),
    ]
    for number, change in enumerate(changes):
        change()
        model.train()
        assert model.w.d.tolist() == model.read() == [6, 6], number


def test_a_constant_may_change_after_compiling(model):
    for scale in (2, 3):
        model.scale.d = scale
        model.train()
    assert model.read() == [-4, -3]


def test_a_constant_may_be_rewired_after_compiling(model):
    model.train()
    model.scale.rewire_on(constant([1.0, 2.0]) * 2)
    model.train()
    assert model.read() == [-2, -3]


def test_a_parameter_may_be_frozen_and_thawed_after_compiling(model):
    model.train()
    model.v.need_grad = False
    model.train()
    assert (model.read("w"), model.read("v")) == ([-1, 0], [-1, -1])
    model.v.need_grad = True
    model.train()
    assert (model.read("w"), model.read("v")) == ([-2, -1], [-2, -2])


@pytest.mark.parametrize("detached", [False, True])
def test_a_clone_has_the_trained_weights(model, detached):
    if detached:
        model.engine.detach_variables()
    model.train()
    twin = model.engine.add(model.scope.clone("twin"))
    model.train()
    assert model.engine.read(twin)["w"].tolist() == [0, 1]


def test_a_detached_xla_engine_copies_nothing_back():
    model = Model("xla")
    model.w.d = 5
    model.engine.detach_variables()
    model.train()
    assert (model.read(), model.w.d.tolist()) == ([4, 4], [5, 5])


def test_an_assign_of_a_step_reaches_through_a_reshape(engine_name):
    engine = Engine(engine_name)
    total = engine.scope("state").buffer("total", [1.0, 2.0])
    column = F.reshape(total, (2, 1))
    engine.compile(Step("double", assigns=[F.assign(column, column * 2)]))()
    assert total.d.tolist() == [2, 4]


def test_a_variable_that_changes_outside_every_scope_is_announced(engine_name, capsys):
    counter = constant([0.0])
    Engine(engine_name).compile(Step("count", outputs={"n": F.assign(counter, counter + 1)}))
    assert "no checkpoint will hold it" in capsys.readouterr().err


def test_an_assign_that_spoils_the_gradient_is_refused(engine_name):
    engine = Engine(engine_name)
    with engine.scope("model") as scope:
        gain = scope.buffer("gain", [2.0])
        loss = F.sum(weight("w", (1,)) * gain + F.assign(gain, gain + 1))
    with pytest.raises(GraphError, match=r"Assign .* the gradient of Mul2 .* step's assigns"):
        engine.compile(Step("train", loss=loss, solver=Momentum(scope, 0.1)))


def test_xla_refuses_an_unlinked_copy_of_another_steps_result():
    engine = Engine("xla")
    x = nn.Variable.from_numpy_array(np.ones(2))
    h = F.tanh(x)
    h.forward()
    engine.compile(Step("first", {"x": x}, {"h": h}))
    with pytest.raises(GraphError, match=r"Tanh \(built at .*test_variables.py:\d+\).*unlinked"):
        engine.compile(Step("second", outputs={"y": h.get_unlinked_variable() * 2}))


def line_of(variable_builder):
    return f"{__file__}:{variable_builder.__code__.co_firstlineno + 1}"


def test_batch_norm_without_statistics_is_named_with_its_line(engine_name):
    def normalised(x):
        return F.batch_normalization(x, None, None, *statistics, batch_stat=False)

    x = nn.Variable((4, 3))
    statistics = nn.Variable((1, 3)), nn.Variable((1, 3))
    with pytest.raises(GraphError, match="no running mean and variance") as caught:
        Engine(engine_name).compile(Step("test", {"x": x}, {"y": normalised(x)}))
    assert line_of(normalised) in str(caught.value)


def test_batch_norm_on_the_batch_needs_no_statistics(engine_name):
    x = nn.Variable(DATA.shape[1:])
    y = F.batch_normalization(x, None, None, None, None, batch_stat=True, eps=0)
    result = Engine(engine_name).compile(Step("test", {"x": x}, {"y": y}))(x=DATA[0])["y"]
    assert_close(result, (DATA[0] - DATA[0].mean(0)) / DATA[0].std(0))


def test_a_variable_without_a_shape_is_named_with_the_line_that_reads_it(engine_name):
    def doubled(x):
        return x * 2

    x = nn.Variable()
    with pytest.raises(GraphError, match="without a shape") as forgotten:
        Engine(engine_name).compile(Step("test", outputs={"y": doubled(x)}))
    with pytest.raises(ValueError, match="without a shape") as misused:
        Engine(engine_name).compile(Step("test", {"x": x}, {"y": doubled(x)}))(x=np.ones(3))
    assert line_of(doubled) in str(forgotten.value)
    assert line_of(doubled) in str(misused.value)


def test_a_missing_input_is_named_with_the_users_line_and_not_nnablas(engine_name):
    def dense(x):
        return PF.affine(x, 2)

    engine = Engine(engine_name)
    with engine.scope("model"):
        y = dense(nn.Variable((1, 3)))
    with pytest.raises(GraphError, match="missing from its inputs") as caught:
        engine.compile(Step("test", outputs={"y": y}))
    assert f"Affine (built at {line_of(dense)})" in str(caught.value)
