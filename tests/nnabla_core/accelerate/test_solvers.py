"""A script's solvers on the device, against nnabla's own."""

import nnabla as nn
import nnabla.functions as F
import nnabla.parametric_functions as PF
import nnabla.solvers as S
import pytest

from nnabla_core.engine.xla import script_solvers
from tests.nnabla_core.accelerate.scripts import (
    feed,
)


def states_of(solver):
    for _, state in sorted(solver.get_states().items()):
        yield state.t
        yield from (variable.d for _, variable in sorted(state.pstate.items()))


def test_each_of_nnablas_solvers_has_a_rule():
    classes = {name for name in dir(S) if name[0].isupper() and not name.startswith("Solver")}
    assert classes - {"OrderedDict"} == set(script_solvers.RULES)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        *((name, {}) for name in script_solvers.RULES),
        ("AdaBelief", {"wd": 0.1, "amsgrad": True, "weight_decouple": True, "rectify": True}),
        ("AdaBound", {"gamma": 2.0}),
        ("AMSBound", {"gamma": 90.0, "bias_correction": True}),
        ("Lamb", {"gamma_l": 0.5, "gamma_u": 1.0, "bias_correction": True}),
    ],
)
def test_solvers_and_their_states_are_nnablas(name, settings, compare, tmp_path):
    def script():
        x, label = nn.Variable((6, 4)), nn.Variable((6, 1))
        loss = F.mean(F.softmax_cross_entropy(PF.affine(x, 3), label))
        PF.affine(x, 2, name="unreached")
        solver = getattr(S, name)(0.01, **settings)
        solver.set_parameters(nn.get_parameters())
        for step in range(8):
            solver.zero_grad()
            for _ in range(2):
                feed(x, label)
                loss.forward(clear_no_need_grad=True)
                loss.backward(8, clear_buffer=True)
            yield solver.check_inf_or_nan_grad()
            solver.scale_grad(1 / 16)
            if step % 2:
                solver.weight_decay(0.3)
            solver.clip_grad_by_norm(0.5)
            solver.set_learning_rate(solver.learning_rate() * 0.9)
            solver.update()
            yield loss.d
            if step == 2:
                yield nn.get_parameters()["affine/W"].g
            if step == 3:
                solver.save_states(str(tmp_path / "states.h5"))
            if step == 5:
                solver.load_states(str(tmp_path / "states.h5"))
        yield from states_of(solver)

    assert "compiled (3 functions, 15 of 16 passes)" in compare(script)
