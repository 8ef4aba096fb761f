"""The check that runs the first steps on nnabla too."""

import re

import nnabla as nn
import nnabla.functions as F
import nnabla.parametric_functions as PF
import pytest

from nnabla_core import accelerate, xla_rule
from nnabla_core.engine.user_rules import USER_RULES
from tests.nnabla_core.accelerate.scripts import (
    Cube,
    network,
    noise,
    train,
)


def test_the_check_says_that_nnabla_frees_carried_state(capsys):
    start = nn.Variable((6, 4))
    h = F.tanh(start + PF.affine(noise(6, 4), 4))
    start.data = h.data
    start.data.zero()
    list(train(accelerate(F.mean(h**2), check=True), 1))
    assert re.search("output of Tanh .* its next step reads garbage", capsys.readouterr().err)


def test_the_check_changes_no_result_and_finds_only_rounding(compare):
    def script():
        h = Cube()(F.dropout(PF.affine(noise(6, 4), 4, name="first"), 0.25))
        yield from train(F.mean(network(h) ** 2), 5)

    printed = compare(script, check=True)
    assert "step 3: gradients differ" in printed and "step 4" not in printed
    assert float(re.search(r"by at most (\S+): within rounding", printed)[1]) < 1e-4
    assert re.search(r"no rule for Cube \(at .*test_checking.py:\d+", printed)


def test_the_check_does_not_take_a_bias_before_a_norm_for_a_fault(capsys):
    h = F.relu(PF.batch_normalization(PF.convolution(noise(32, 2, 32, 32), 2, (1, 1))))
    list(train(accelerate(F.mean(h * noise(*h.shape) + h), check=True), 2))
    differences = re.findall(r"by at most (\S+),", capsys.readouterr().err)
    assert len(differences) == 4 and max(map(float, differences)) < 1e-2


@pytest.mark.parametrize("wrong", ["values", "gradients"])
def test_the_check_names_the_first_function_that_is_wrong(wrong, monkeypatch):
    import jax

    def rule(x):
        return 1.1 * x**3 - (wrong == "gradients") * jax.lax.stop_gradient(0.1 * x**3)

    monkeypatch.setitem(USER_RULES, "Cube", None)
    xla_rule(Cube)(rule)
    loss = F.mean(PF.affine(F.sin(Cube()(PF.affine(noise(6, 4), 4, name="first"))), 2) ** 2)
    with pytest.warns(UserWarning, match=f"{wrong} of XLA and nnabla first part at Cube") as caught:
        list(train(accelerate(loss, check=True), 2))
    assert len(caught) == 1
