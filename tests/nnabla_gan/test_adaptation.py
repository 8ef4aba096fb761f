import shutil
from types import SimpleNamespace

import nnabla as nn
import nnabla.functions as F
import nnabla.parametric_functions as PF
import numpy as np
import pytest
from nnabla.initializer import NormalInitializer
from scipy.special import rel_entr, softmax

import nnabla_gan
from nnabla_core import Evaluation, Scope, UserError, constant, open_checkpoint
from nnabla_gan.regularisers.cdc import AnchoredPrior, distance_consistency
from nnabla_gan.regularisers.ewc import Ewc
from nnabla_gan.training import GanTask
from tests.nnabla_gan.small import assert_engines_agree, build, logits, run_step, value
from tests.support import assert_close, assert_same_run, assert_same_state

CDC = {"regularisers.cdc.weight": 100}
EVERYTHING = [
    "regularisers.cdc.weight=100",
    "regularisers.ewc.weight=1",
    "regularisers.ewc.fisher_examples=3",
    "adapt.frozen_sizes=1",
    "augment.mode=adaptive",
    "augment.p=0.3",
    "train.mirror=true",
]


def adapt(source, folder, *overrides):
    usual = ["run.engine=nnabla", "run.steps=5", "eval.grid=1", "eval.samples=4"]
    usual += [f"run.init_from={source}", f"run.dir={folder}", "train.batch_size=4"]
    return nnabla_gan.train("stylegan2/bags-finetune", [*usual, *overrides]).folder


@pytest.fixture
def untrained(monkeypatch):
    monkeypatch.setattr(GanTask, "advance", lambda task, iteration: {})
    monkeypatch.setattr(GanTask, "evaluate", lambda task, step: Evaluation())


def test_distance_consistency_matches_numpy():
    def similarities(x):
        x = x.reshape(4, -1) / np.linalg.norm(x.reshape(4, -1), axis=1, keepdims=True)
        return softmax((x @ x.T)[~np.eye(4, dtype=bool)].reshape(4, 3), axis=1)

    adapted, source = np.random.default_rng(0).normal(size=(2, 2, 4, 1, 2, 2))
    expected = [rel_entr(similarities(a), similarities(s)).sum(1) for a, s in zip(adapted, source)]
    loss = distance_consistency([*map(constant, adapted)], [*map(constant, source)])
    assert value(loss) == pytest.approx(np.mean(expected), rel=1e-4)


def test_every_anchor_is_drawn_and_with_its_spread():
    state = Scope("state")
    first, second = np.split(value(AnchoredPrior(state, count=3, rows=600).draw(700, 8)), 2)
    assert np.array_equal(first[:600], second[:600]) and (first[600:] != second[600:]).all()
    offsets = first[:600, None] - state.variables()["anchors"].d
    nearest = np.abs(offsets).sum(2).argmin(1)
    assert np.bincount(nearest) == pytest.approx([200] * 3, abs=50)
    assert offsets[np.arange(600), nearest].std() == pytest.approx(0.05, rel=0.05)


def test_cdc_trains_patch_heads_to_score_real_above_fake_and_they_reach_the_generator():
    engine, gan, steps = build("nnabla", {"regularisers.cdc.weight": 1e-30})
    update, real = engine.compile(steps["discriminator"]), np.full((4, 3, 8, 8), 0.5)
    label = np.zeros(4)
    fake = constant(value(gan.generate(constant(label)).image))
    margin = F.mean((logits(gan, constant(real), label) - logits(gan, fake, label))[:, 1:])
    before = value(margin)
    for iteration in range(40):
        update(iteration, real=real, label=np.zeros(4))
    assert value(margin) > max(before, 0) + 0.5

    silent = {
        name: v * (not name.startswith("head/"))
        for name, v in engine.read(gan.discriminator.scope).items()
    }
    engine.write(silent, gan.discriminator.scope)
    engine.compile(steps["generator"])(real=real, label=label)
    assert np.abs(engine.read()["solver/mean/G/synthesis/constant"]).max() > 1e-6


def test_the_source_is_frozen_and_the_engines_agree_with_both_terms():
    changes = {**CDC, "regularisers.ewc.weight": 1}
    outputs, before, after, _ = run_step("nnabla", "generator", changes)
    assert outputs["penalty/cdc"] > 0
    assert all(np.array_equal(before[n], after[n]) for n in after if n.startswith("source/"))
    assert_engines_agree("generator", changes)


def test_fisher_is_the_mean_squared_gradient_and_weighs_the_penalty():
    live, state, x = Scope("live"), Scope("state"), nn.Variable((2,))
    with live:
        w = nn.parameter.get_parameter_or_create("w", (2,), np.float32([1, 1]))
    gan = SimpleNamespace(
        generator=SimpleNamespace(scope=live), source=SimpleNamespace(scope=live.clone("source"))
    )
    ewc = Ewc(Ewc.Config(fisher_examples=2), state)
    add = ewc.add_example(F.sum(w * x), live)
    for x.d in ([3, 1], [-3, 3]):
        add.forward()
    assert state.variables()["fisher/w"].d.tolist() == [9, 5]
    w.d = [3, 0]
    assert value(ewc.penalty(gan, batch=None).value) == 9 * 4 + 5 * 1


def test_before_the_first_update_the_generator_equals_its_source(tiny_run, tmp_path, monkeypatch):
    seen, advance = {}, GanTask.advance

    def spy(task, iteration):
        if iteration == 0:
            seen.update(task.engine.read(), images=task.model.generate(task.model.latents(4)))
        seen.setdefault("outputs", outputs := advance(task, iteration))
        return outputs

    monkeypatch.setattr(GanTask, "advance", spy)
    adapted = open_checkpoint(adapt(tiny_run, tmp_path / "run", *EVERYTHING))
    source, model = open_checkpoint(tiny_run), nnabla_gan.load(tiny_run, "nnabla")
    assert np.array_equal(seen["images"], model.generate(model.latents(4)))
    weights = source.weights("generator_ema")
    assert_same_state({name: seen[f"generator/{name}"] for name in weights}, weights)
    assert_close([seen["outputs"]["penalty/cdc"], seen["outputs"]["penalty/ewc"]], [0, 0])
    assert adapted.state["training/fisher/synthesis/constant"].min() > 0
    for name, old in source.weights("discriminator").items():
        frozen = name.startswith(("from_image/", "8/"))
        assert np.array_equal(adapted.state[f"discriminator/{name}"], old) == frozen, name


def test_adaptation_resumes_exactly_after_its_source_has_moved_or_gone(tiny_run, tmp_path):
    source = shutil.copytree(tiny_run, tmp_path / "source")
    adapt(source, tmp_path / "whole", *EVERYTHING)
    adapt(source, tmp_path / "parts", *EVERYTHING, "run.steps=2")
    moved = shutil.move(source, tmp_path / "moved")
    adapt(moved, tmp_path / "parts", *EVERYTHING, "run.steps=3")
    shutil.rmtree(moved)
    nnabla_gan.train(tmp_path / "parts", {"run.steps": 5})
    assert_same_run(tmp_path / "whole", tmp_path / "parts")
    with pytest.raises(UserError, match=r"cdc\.weight may change on a resume, but not from"):
        nnabla_gan.train(tmp_path / "parts", {"run.steps": 6, "regularisers.cdc.weight": 0})


@pytest.mark.parametrize(
    "key",
    [
        "data.size=32",
        "model.latent_size=64",
        "model.channel_max=48",
        "generator.mapping_layers=2",
        "model.conditional=false",
    ],
)
def test_a_given_key_that_the_source_goes_against_is_refused_even_at_its_default(
    tiny_run, tmp_path, key
):
    with pytest.raises(UserError, match=f"Leave {key.partition('=')[0]} out"):
        adapt(tiny_run, tmp_path / "run", key)
    assert not (tmp_path / "run").exists()


def test_given_keys_that_suit_the_source_are_kept(tiny_run, tmp_path, untrained):
    source = adapt(tiny_run, tmp_path / "a", "discriminator.stddev_group=2", "model.channel_max=8")
    run = adapt(source, tmp_path / "b", "discriminator.stddev_group=4", "data.size=8")
    configs = [open_checkpoint(one).settings(nnabla_gan.GanConfig) for one in (source, run)]
    assert [config.discriminator.stddev_group for config in configs] == [2, 4]


def labelled(path, *classes):
    np.savez(path, images=np.zeros((len(classes), 8, 8), np.uint8), labels=classes)
    return [f"data.path={path}", "data.classes=[]", "run.steps=1"]


def test_classes_go_by_name_into_every_network_and_the_frozen_source(tiny_run, tmp_path, untrained):
    keys = labelled(tmp_path / "a.npz", "hat", "bag", "coat")
    new = open_checkpoint(adapt(tiny_run, tmp_path / "run", *EVERYTHING, *keys))
    old = open_checkpoint(tiny_run)
    assert new.facts["classes"] == ["bag", "coat", "hat"]
    for scope in "generator", "generator_ema", "source":
        table = new.state[f"{scope}/mapping/label/W"]
        assert np.array_equal(table[:2], old.state["generator_ema/mapping/label/W"][[8, 4]])
        assert np.array_equal(table[2], new.state["generator/mapping/label/W"][2])
    name = "discriminator/head/label/W"
    assert np.array_equal(new.state[name][:2], old.state[name][[8, 4]])


class OwnTable(nnabla_gan.Generator):
    """Its classes lie along the second axis of a weight with a name of its own."""

    def mapping(self, z, label):
        with self.scope:
            return z + PF.affine(self.encoded(z, label), self.w_size, name="first")

    def encoded(self, z, label):
        shape = (2, self.architecture.classes)
        table = nn.parameter.get_parameter_or_create("mine", shape, NormalInitializer())
        return F.embed(label, F.transpose(table, (1, 0)))

    def synthesis(self, ws, noise):
        with self.scope:
            return nnabla_gan.Rendering(PF.affine(ws[:, 0], self.architecture.image_shape))


class OneHotBesideZ(OwnTable):
    def encoded(self, z, label):
        one_hot = F.embed(label, constant(np.eye(self.architecture.classes)))
        return F.concatenate(z, one_hot, axis=1)


def source_with(generator, tmp_path):
    keys = [*labelled(tmp_path / "old.npz", "cat", "dog"), f"run.dir={tmp_path / 'old'}"]
    keys += [f"generator={__name__}:{generator}", "run.engine=nnabla", "eval.samples=2"]
    return nnabla_gan.train("stylegan2/tiny", keys)


def test_an_own_networks_classes_go_by_name_though_their_number_is_the_same(tmp_path, untrained):
    old = source_with("OwnTable", tmp_path)
    run = adapt(old.folder, tmp_path / "new", *labelled(tmp_path / "new.npz", "ant", "cat"))
    z = old.latents(2)
    cats = nnabla_gan.load(run, "nnabla").generate(z, labels="cat")
    assert np.array_equal(cats, old.generate(z, labels="cat"))


def test_classes_that_cannot_be_matched_are_refused(tmp_path, untrained):
    old = source_with("OneHotBesideZ", tmp_path)
    with pytest.raises(UserError, match="'first/affine/W' has no axis of classes"):
        adapt(old.folder, tmp_path / "new", *labelled(tmp_path / "new.npz", "ant", "cat"))


def test_an_unconditional_source_gains_classes_if_asked(tmp_path, untrained):
    keys = [*labelled(tmp_path / "a.npz", "cat", "dog"), "run.engine=nnabla", "eval.samples=2"]
    plain = [*keys, "model.conditional=false", f"run.dir={tmp_path / 'old'}"]
    source = nnabla_gan.train("stylegan2/tiny", plain).folder
    run = adapt(source, tmp_path / "new", *keys, "model.conditional=true")
    old, new = (open_checkpoint(one).weights("generator_ema") for one in (source, run))
    assert np.array_equal(new["mapping/dense0/W"][:16], old["mapping/dense0/W"])
    model = nnabla_gan.train(run, {"run.steps": 2})
    z = model.latents(1)
    assert not np.allclose(model.generate(z, labels="cat"), model.generate(z, labels="dog"))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["regularisers.ewc.weight=1"], "run.init_from"),
        (["adapt.frozen_sizes=1"], "run.init_from"),
        (["regularisers.cdc.weight=1", "train.batch_size=2", "run.init_from=SOURCE"], "3 or more"),
        (["data.classes=hat"], "no class 'hat'"),
    ],
)
def test_bad_settings(command, tiny_run, capsys, settings, message):
    settings = [key.replace("SOURCE", str(tiny_run)) for key in settings]
    assert command("train", "stylegan2/tiny", *settings) == 2
    assert message in capsys.readouterr().err
