"""Graphs with state, with chance, and with functions that stay on nnabla."""

import nnabla as nn
import nnabla.functions as F
import nnabla.parametric_functions as PF
import numpy as np
import pytest

from tests.nnabla_core.accelerate.scripts import (
    Cube,
    check,
    network,
    noise,
    train,
)


def trained_and_assigned(x):
    w = PF.affine(x, 3)
    average = nn.parameter.get_parameter_or_create("average", (1, 3))
    moved = F.assign(average, 0.5 * average + 0.5 * F.mean(w, 0, keepdims=True))
    return w + 0.5 * moved + average


def assigned_through_a_reshape(x):
    total = nn.parameter.get_parameter_or_create("total", (2, 2), need_grad=False)
    moved = F.assign(
        F.reshape(total, (1, 4)), F.mean(x, 0, keepdims=True) + F.reshape(total, (1, 4))
    )
    return PF.affine(x + moved, 2) * F.sum(total, 0, keepdims=True)


def unlinked_before_and_after(x):
    h = PF.affine(x, 3)
    twin = h.get_unlinked_variable(need_grad=False)
    h.persistent = True
    return F.tanh(twin) + h + F.sin(twin)


def written_into_a_parameter(x):
    kept = nn.parameter.get_parameter_or_create("kept", (6, 4), need_grad=False)
    moved = F.identity(kept * 0.5 + x, outputs=[kept.data]).apply(persistent=True)
    return PF.affine(moved + kept, 2)


def random_functions(x):
    flipped = F.random_flip(x + F.rand(shape=x.shape, seed=3), axes=(1,))
    h = F.dropout(PF.affine(flipped, 4), 0.5) + F.dropout(x, 0.2, seed=1)
    return F.random_flip(h, axes=(1,)) * F.randint(1, 4, x.shape)


def random_moves(x):
    image = F.reshape(PF.affine(x, 12), (6, 1, 3, 4))
    shifted = F.random_shift(F.random_flip(image, axes=(2, 3)), (1, 1), "reflect")
    return F.random_crop(shifted, (1, 2, 3)) * noise(6, 1, 2, 3)


def gradient_penalty(x):
    x.need_grad = True
    score = PF.affine(F.dropout(F.tanh(PF.affine(x, 3, name="a")), 0.3), 1, name="b")
    return nn.grad([F.sum(score)], [x])[0]


def split_and_indices(x):
    rows = F.split(PF.affine(x, 3))
    return rows[1] * rows[4] + F.max(x, 0, only_index=True)[:3]


@pytest.mark.parametrize(
    "build",
    [
        trained_and_assigned,
        assigned_through_a_reshape,
        unlinked_before_and_after,
        written_into_a_parameter,
        random_functions,
        random_moves,
        gradient_penalty,
        split_and_indices,
    ],
)
def test_graphs_with_state_and_chance_train_alike(build):
    check(lambda wrap: train(wrap(F.mean(build(noise(6, 4)) ** 2))))


class NamedLikeNnablas(Cube):
    name = "Tanh"


def python_function(x):
    h = PF.affine(x, 4, name="before")
    return network(Cube()(h) + Cube()(F.reshape(h, (6, 4))) + h)


def overwritten_before_backward(x):
    scale = nn.parameter.get_parameter_or_create("scale", (1, 4), np.ones((1, 4)), False)
    return PF.affine(x, 4) * scale + F.assign(scale, scale + 1)


def item_assignment(x):
    h = PF.affine(x, 3, name="whole")
    h[:, 1] = PF.affine(x, 1, name="column")[:, 0]
    return h.apply(persistent=True)  # or clear_buffer makes nnabla lose the gradient of "whole"


def deformed_input(x):
    image = F.reshape(x, (2, 1, 3, 4))
    return PF.deformable_convolution(image, 2, (1, 1), PF.convolution(image, 2, (1, 1), name="a"))


@pytest.mark.parametrize(
    ("build", "warning"),
    [
        (python_function, "between compiled parts: no rule for Cube (at " + __file__),
        (lambda x: NamedLikeNnablas()(network(x)), "the PythonFunction Tanh"),
        (overwritten_before_backward, "Assign overwrites what the gradient of Mul2 needs"),
        (item_assignment, "ScatterNd"),
        (deformed_input, "DeformableConvolution is wrong unless its image"),
    ],
)
def test_what_xla_cannot_run_stays_on_nnabla_with_one_warning(build, warning):
    check(lambda wrap: train(wrap(F.mean(build(noise(6, 4)) ** 2))), warning)


def test_indices_are_integers_and_a_shape_may_depend_on_the_data():
    def script(wrap):
        x = noise(3, 4)
        best, places = wrap([F.max(x, 1, only_index=True), F.nonzero(F.relu(x))])
        nn.forward_all([best, places])
        yield from (best.d, places.d)

    check(script, "NonZero")


def test_feature_maps_with_several_readers_get_every_share():
    """A chain's kernel adds what later readers sent, also to a gradient that the script set."""

    def script(wrap):
        x = noise(3, 5, 6, 6, need_grad=True)
        x.g = 0.01
        h = x + PF.convolution(x, 5, (3, 3), (1, 1), name="first")
        normed = F.relu(PF.batch_normalization(h))
        h = PF.convolution(normed, 5, (1, 1), name="second") + h * noise(1, 5, 1, 1) + F.tanh(h)
        loss = wrap(F.mean((h + normed * x) ** 2))
        for parameter in nn.get_parameters().values():
            parameter.grad.zero()
        loss.forward()
        loss.backward()
        yield from (loss.d, x.g)

    check(script)
