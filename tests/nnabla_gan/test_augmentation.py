import nnabla as nn
import numpy as np
import pytest
from scipy import ndimage

from nnabla_core import Scope, constant
from nnabla_gan.augmentation import AugmentConfig, Augmenter, interpolation_matrices, rotated, warp
from nnabla_gan.gan import GanBatch
from nnabla_gan.regularisers.gradients import R1
from tests.nnabla_gan.small import LABEL, REAL, assert_engines_agree, build, run_step, value
from tests.support import assert_close, fixed_draws

ADA = {"augment.mode": "adaptive", "augment.p": 0.7}


def augmented(image, p, count=200, **options):
    nn.seed(0)
    augment = Augmenter(AugmentConfig(mode="adaptive", p=p, **options), Scope("state"))
    return value(augment(constant(np.repeat(image[None], count, 0))))


@pytest.mark.parametrize("channels", [1, 3, 4])
def test_probability_zero_changes_nothing(channels):
    image = np.random.default_rng(0).uniform(-1, 1, (channels, 8, 8))
    assert np.abs(augmented(image, 0) - image).max() < 1e-6


def test_flips_and_quarter_turns_are_exact_and_as_frequent_as_asked():
    turned = [np.rot90(REAL[0], k, (1, 2)) for k in range(4)]
    for name, options in ("rotation", turned), ("flip", [REAL[0], REAL[0][..., ::-1]]):
        results = augmented(REAL[0], 0.6, 2000, transforms=(name,))
        shares = [(np.abs(results - one).max((1, 2, 3)) < 1e-5).mean() for one in options]
        each = 0.6 / len(options)
        assert sum(shares) == pytest.approx(1)
        assert shares == pytest.approx([0.4 + each] + [each] * (len(options) - 1), abs=0.03)


def test_a_rectangle_only_turns_by_half():
    image = REAL[0, :, :6]
    results = augmented(image, 1, transforms=("rotation",))
    options = [image, np.rot90(image, 2, (1, 2))]
    shares = [(np.abs(results - one).max((1, 2, 3)) < 1e-5).mean() for one in options]
    assert sum(shares) == pytest.approx(1) and min(shares) > 0.35


def test_a_tilt_matches_scipy_and_has_second_derivatives():
    degrees, images = [0, 33, -140, 90], REAL[:, :, :6]
    turned = value(rotated(constant(images), constant(np.radians(degrees))))
    for ours, image, angle in zip(turned, images, degrees):
        assert_close(ours, ndimage.rotate(image, angle, (1, 2), False, order=1, mode="reflect"))
    assert_engines_agree("r1", {**ADA, "augment.transforms": ["tilt"]})


def test_the_warp_matches_scipy():
    zoom, shift = np.array([0.6, -1.3]), np.array([1.0, -2.5])
    sides = np.array([6, 8])
    matrices = [
        interpolation_matrices(side, constant([z]), constant([s]))
        for side, z, s in zip(sides.tolist(), zoom, shift)
    ]
    centre = (sides - 1) / 2
    offset = centre - (centre + shift) / zoom
    expected = ndimage.affine_transform(
        REAL[0, 0, :6], np.diag(1 / zoom), offset, order=1, mode="reflect"
    )
    assert_close(value(warp(constant(REAL[:1, :1, :6]), *matrices))[0, 0], expected)


def test_colour_keeps_grey_grey_turns_hue_rigidly_and_leaves_alpha_alone():
    image = np.zeros((4, 1, 3))
    image[:, 0, 0], image[:, 0, 1], image[:, 0, 2] = (
        (0.2, 0.2, 0.2, 0.5),
        (1, 0, 0, -1),
        (0, 1, 0, 1),
    )
    results = augmented(image, 1, transforms=("colour",))[:, :, 0]
    assert (results[:, 3] == image[3]).all() and np.ptp(results[:, :3, 0], axis=1).max() < 1e-5
    red, green = (c - c.mean(1, keepdims=True) for c in (results[:, :3, 1], results[:, :3, 2]))
    assert_close((red * green).sum(1) / (red * red).sum(1), np.full(200, -0.5))  # 120 degrees
    assert set(red.argmax(1)) == {0, 1, 2}


@pytest.mark.parametrize(
    ("target", "start", "direction"), [(0, 0.5, 1), (1, 0.5, -1), (1, 0, 0), (0, 0.8, 0)]
)
def test_p_follows_the_sign_within_its_limits(target, start, direction):
    state = Scope("state")
    augment = Augmenter(
        AugmentConfig(mode="adaptive", p=start, target=target, reaction_images=100), state
    )
    (assign,) = augment.adjust(constant(0.5), batch_size=10)
    assert value(assign) == pytest.approx(start + direction * 0.05)


def test_only_an_adaptive_discriminator_step_moves_p():
    def moved(step, changes):
        _, before, after, _ = run_step("nnabla", step, changes)
        return after["training/augment_p"] != before["training/augment_p"]

    assert moved("discriminator", ADA)
    assert not moved("generator", ADA) and not moved(
        "discriminator", {**ADA, "augment.mode": "fixed"}
    )


@pytest.mark.parametrize(("signs", "moved"), [([0.9, 0.5], 0.04), ([0.5, 0.65], -0.04), ([], 0)])
def test_the_sign_controller_takes_a_fixed_step_by_the_mean_since_its_last(signs, moved):
    config = AugmentConfig(mode="adaptive", p=0.5, controller="sign", reaction_images=1000)
    augment = Augmenter(config, Scope("state"))
    for sign in signs:
        value(*augment.adjust(constant(sign), batch_size=10))
    (step,) = augment.steps(batch_size=10)
    for assign in [*step.assigns, *step.assigns]:  # the second time, nothing has been gathered
        value(assign)
    assert augment.p.d == pytest.approx(0.5 + moved)


def test_a_subpixel_shift_has_the_papers_spread():
    ramp = np.broadcast_to(np.arange(32.0), (1, 32, 32))
    shifts = 16 - augmented(ramp, 1, 400, transforms=("subpixel",))[:, 0, 16, 16]
    assert shifts.std() == pytest.approx(4, rel=0.1) and (shifts != shifts.round()).mean() > 0.95


def test_r1_passes_through_the_augmentation():
    _, gan, _ = build("nnabla", ADA)
    batch = GanBatch(constant(REAL), constant(LABEL), fakes=None)
    with fixed_draws():
        penalty = value(R1(R1.Config(), Scope("state")).penalty(gan, batch).value)
    real = constant(REAL).apply(need_grad=True)
    with fixed_draws():
        logits = gan.logits(real, batch.label)
    real.grad.zero()
    logits.forward()
    logits.backward()  # nnabla's ordinary backward, which shares no code with nn.grad
    assert penalty == pytest.approx((real.g**2).sum() / 8, rel=1e-4)
    plain = run_step("nnabla", "r1")[0]["penalty/r1"]
    assert penalty != pytest.approx(plain, rel=0.01)


def test_the_engines_agree_through_the_augmentation():
    assert_engines_agree("r1", ADA)
