"""What stays on the device between steps, and what the script still sees of it."""

import threading

import nnabla as nn
import nnabla.functions as F
import nnabla.parametric_functions as PF
import numpy as np
import pytest

from nnabla_core.engine.acceleration import stages
from nnabla_core.engine.acceleration.automatic import accelerating
from nnabla_core.engine.xla import segments
from tests.nnabla_core.accelerate.scripts import (
    classifier,
    feed,
    network,
    noise,
    solver_for,
    train,
)


@pytest.fixture
def moved(monkeypatch):
    """(the direction, the shape) of each array that passes between the host and the device."""
    moved = []
    for name in ("to_device", "to_host"):
        usual = getattr(segments, name)
        note = lambda a, name=name, usual=usual: moved.append((name, a.shape)) or usual(a)  # noqa: E731
        monkeypatch.setattr(segments, name, note)
    return moved


@pytest.mark.parametrize("has_penalty", [False, True])
def test_a_steady_step_moves_only_its_inputs_and_what_is_read(has_penalty, moved):
    with accelerating():
        x, label, _pred, loss = classifier()
        if has_penalty:  # on nnabla, the functions of nn.grad share the weights' arrays
            x.need_grad = True
            loss = F.mean(F.softmax_cross_entropy(PF.affine(x, 3), label))
            loss += F.sum(nn.grad([loss], [x])[0] ** 2)
        solver = solver_for(nn.get_parameters(), "Adam")
        for parameter in nn.get_parameters().values():
            parameter.data *= 0.5
        for _ in range(4):
            moved.clear()
            feed(x, label)
            solver.zero_grad()
            loss.forward()
            loss.backward()
            solver.weight_decay(1e-3)
            solver.clip_grad_by_norm(1)
            solver.update()
            float(loss.d)
        assert moved == [("to_device", x.shape), ("to_device", label.shape), ("to_host", ())]


def test_gradients_that_the_script_holds_or_edits_leave_the_weights_on_the_device(compare, moved):
    def script():
        loss = classifier()[-1]
        solver = solver_for(nn.get_parameters(), "Adam")
        held = nn.get_parameters()["out/affine/W"].grad
        for _ in range(4):
            moved.clear()
            solver.zero_grad()
            loss.forward()
            loss.backward()
            held *= 0.5
            solver.weight_decay(0.1)
            solver.update()
            yield held.data
        assert {shape for _, shape in moved} <= {(5, 3)}

    compare(script)


def test_the_uses_of_a_shared_layer_give_one_gradient(compare, monkeypatch):
    joins, joined = [], segments.joined
    monkeypatch.setattr(stages, "_executables", {})
    monkeypatch.setattr(segments, "joined", lambda xs, k: joins.append(len(xs)) or joined(xs, k))

    def script():
        h = noise(2, 9)
        tied = nn.parameter.get_parameter_or_create("w", (9, 9), np.random.randn(9, 9)) * 0.3
        for word in F.split(nn.Variable.from_numpy_array(np.array([[1, 4], [4, 0], [2, 4]]))):
            h = F.tanh(PF.affine(F.affine(h, tied) + PF.embed(word, 5, 9), 9))
        yield from train(F.mean(h**2))

    compare(script)
    assert joins == [3] * 6


def test_a_held_variable_is_written_out_only_if_nnabla_would_not_clear_it(compare, monkeypatch):
    monkeypatch.setattr("nnabla_core.engine.acceleration.graph._LARGE", 2)
    monkeypatch.setattr(stages, "_executables", {})

    def script():
        held = F.tanh(network(noise(6, 4)))
        loss = F.mean(held**2)
        yield from train(loss)
        for _ in range(2):
            loss.forward()
            loss.backward()
            yield from (held.d, held.g)

    compare(script)
    first, last = (len(each._segment.outputs) for each in stages._executables.values())
    assert last == first + 1


def test_every_way_to_reach_a_weight_sees_the_newest(compare, tmp_path):
    def script():
        loss = classifier()[-1]
        w = nn.get_parameters()["out/affine/W"]
        flat = F.reshape(w, (15,))
        solver = solver_for(nn.get_parameters())
        file = str(tmp_path / "w.h5")

        def steps():
            for _ in range(2):
                solver.zero_grad()
                loss.forward()
                loss.backward()
                solver.update()

        def eagerly():
            with nn.auto_forward():
                return (w * 2).d

        def once():
            total = F.sum(w)
            total.forward()
            return total.d

        def in_a_thread():
            seen = []
            thread = threading.Thread(target=lambda: seen.append(once()))
            thread.start()
            thread.join()
            return seen

        for reach in (
            lambda: w.d,
            lambda: w.g,
            lambda: flat.d,
            lambda: flat.d.__imul__(0.5),
            lambda: (noise(5, 3).data * w).data,
            lambda: w.data.copy_from(w.data * 0.5).data,
            lambda: nn.save_parameters(file) or 0,
            lambda: (nn.load_parameters(file), w.d)[1],
            eagerly,
            once,
            in_a_thread,
        ):
            steps()
            yield reach()
        for hold in (lambda: w.d[1:], lambda: w.g, lambda: w.data, lambda: w.data.view((15,))):
            held = hold()
            steps()
            values = held if isinstance(held, np.ndarray) else held.data
            if held is not values or held.shape != w.shape:  # zero_grad detaches a view of `.g`
                yield values
            values *= 0.5
            del held, values
        w.data = noise(5, 3).data
        steps()
        yield loss.d

    compare(script)
