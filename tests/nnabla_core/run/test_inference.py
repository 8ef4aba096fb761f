"""Inference on any number of rows and the average of weights, against closed forms."""

import nnabla as nn
import numpy as np
import pytest

from nnabla_core import Engine, UserError
from nnabla_core.run import EmaConfig, Inference, WeightAverage, row_batches


@pytest.mark.parametrize("shrink", [False, True])
def test_any_number_of_rows_gives_each_row_its_own_result(shrink):
    sizes = []

    def build(x, scale):
        sizes.append(x.shape[0])
        return {"y": x * scale}

    run = Inference(Engine("nnabla"), "scale", build, {"x": (2,)}, 4, {"scale": (1, 2)}, shrink)
    for count in (0, 1, 4, 9):
        x = np.arange(2.0 * count).reshape(count, 2)
        y = run(x=x, scale=[[2, 3]])["y"]
        assert y.dtype == np.float32
        np.testing.assert_array_equal(y, x * [2, 3], strict=False)
    assert sizes == ([1, 4, 3] if shrink else [4])
    with pytest.raises(UserError, match=r"x has shape \(5, 3\); this model needs \(5, 2\)"):
        run(x=np.zeros((5, 3)), scale=[[2, 3]])


def test_the_last_batch_is_filled_with_its_last_row():
    batches = [(rows.tolist(), new) for rows, new in row_batches(5, 3)]
    assert batches == [([0, 1, 2], 3), ([3, 4, 4], 2)]


def test_the_average_moves_half_way_in_one_half_life():
    engine = Engine("nnabla")
    with engine.scope("network") as network:
        nn.parameter.get_parameter_or_create("w", (1,), np.zeros(1))
    config = EmaConfig(ema_half_life=40, ema_ramp=0)
    average = WeightAverage(engine, network, "average", config, batch_size=8)
    step = engine.compile(average.step)
    engine.write({"w": [1.0]}, network)
    for iteration in range(5):
        step(iteration, **average.inputs(iteration))
    assert engine.read(average.scope)["w"] == pytest.approx([0.5])
