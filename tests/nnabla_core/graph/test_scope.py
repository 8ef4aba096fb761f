import nnabla as nn
import nnabla.parametric_functions as PF
import numpy as np
import pytest

from nnabla_core import GraphError, Scope, constant, cosine_decay, ema_rate, move_toward, warm_up


def model(name, fill, width=2):
    scope = Scope(name)
    with scope / "layer":
        PF.batch_normalization(PF.affine(nn.Variable((1, 3)), width))
    for variable in scope.variables().values():
        variable.d = fill
    return scope


def test_scopes_with_one_name_share_nothing():
    first, second = model("net", 1), model("net", 2)
    assert [scope.variables()["layer/affine/W"].d[0, 0] for scope in (first, second)] == [1, 2]
    assert nn.get_parameters(grad_only=False) == {}


def test_buffers_are_variables_but_not_parameters():
    scope = model("net", 0)
    assert scope.variables().keys() - scope.parameters().keys() == {"layer/bn/mean", "layer/bn/var"}
    assert (scope / "layer").parameter_count() == 3 * 2 + 3 * 2


@pytest.mark.parametrize("as_variable", [False, True])
def test_moving_averages_parameters_and_copies_buffers(as_variable):
    target, source = model("target", 1), model("source", 5)
    move_toward(target, source, constant(0.25) if as_variable else 0.25).forward()
    for name, variable in target.variables().items():
        assert np.all(variable.d == (2 if variable.need_grad else 5)), name
    assert all(np.all(variable.d == 5) for variable in source.variables().values())


def test_rate_one_copies_exactly():
    target, source = model("target", 1e8), model("source", 0.1)
    move_toward(target, source, 1.0).forward()
    assert all(np.all(v.d == np.float32(0.1)) for v in target.variables().values())


def test_a_clone_starts_equal_and_is_separate():
    source = model("source", 3)
    twin = source.clone("twin")
    source.variables()["layer/affine/W"].d = 0
    assert twin.parameters().keys() == source.parameters().keys()
    assert all(np.all(variable.d == 3) for variable in twin.variables().values())


def test_scopes_that_differ_are_not_paired():
    with pytest.raises(GraphError, match=r"'layer/affine/W' is \(3, 2\).*\(3, 4\)"):
        move_toward(model("a", 0), model("b", 0, width=4), 0.5)
    with pytest.raises(GraphError, match="missing"):
        move_toward(model("a", 0), Scope("typo"), 0.5)
    with pytest.raises(GraphError, match="empty"):
        move_toward(Scope("a"), Scope("b"), 0.5)


def test_schedules():
    schedule = warm_up(cosine_decay(1.0, steps=100, end=0.2), steps=4)
    assert [schedule(i) for i in (0, 50, 100, 500)] == pytest.approx([0.25, 0.6, 0.2, 0.2])


def test_ema_rate_halves_in_its_half_life_and_soon_forgets_the_initial_weights():
    assert (1 - ema_rate(10**6, half_life=50)) ** 50 == pytest.approx(0.5)
    assert np.prod([1 - ema_rate(i, half_life=1e5) for i in range(3)]) < 1e-6
