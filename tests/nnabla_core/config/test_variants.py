"""Variants: how they are chosen, how their keys are checked, and that files import nothing."""

import pickle
import sys
from abc import abstractmethod
from pathlib import Path

import pytest

from nnabla_core import Command, Config, Experiment, UserError, load_config, run_command
from nnabla_core.config import (
    Count,
    Registry,
    Tunable,
    Variant,
    VariantConfig,
    differences,
    dump_config,
)
from nnabla_core.config.load import stored_config


class Shape(Variant):
    @abstractmethod
    def area(self): ...


class Square(Shape):
    class Config(VariantConfig):
        side: Count = 2
        """Its side."""
        scale: Tunable[float] = 1.0

    def area(self):
        return self.config.side**2


class Strip(Shape):
    class Config(VariantConfig):
        widths: tuple[int, ...] = (1,)
        scale: Tunable[float] = 5.0

    def area(self):
        return sum(self.config.widths)


class Dot(Shape):
    def area(self):
        return 0


class Margin(Shape):
    class Config(VariantConfig):
        width: Tunable[float] = 0.5

    def area(self):
        return self.config.width


SHAPES = Registry("shape", Shape, {"square": Square, "strip": Strip, "dot": Dot})
LOGOS = Registry("shape", Shape, {"dot": Dot, "strip": Strip})
EXTRAS = Registry("extra", Shape, {"margin": Margin, "dot": Dot})


class Page(Config):
    logo: VariantConfig = LOGOS.field("auto")


class Settings(Experiment):
    shape: VariantConfig = SHAPES.field("square")
    """What is drawn."""
    page: Page = Page()
    extras: dict[str, VariantConfig] = EXTRAS.fields("margin")


OWN = """
from nnabla_core.config import VariantConfig
from {module} import Shape
open("imported", "w").close()
class Ring(Shape):
    class Config(VariantConfig):
        radius: float = 1.0
        '''From the centre to the edge.'''
    def area(self):
        return 3 * self.config.radius
class Unfinished(Shape):
    pass
"""


@pytest.fixture(autouse=True)
def own_module(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("my_shapes.py").write_text(OWN.format(module=__name__))
    yield
    sys.modules.pop("my_shapes", None)


def load(*overrides, text=""):
    Path("cfg.yaml").write_text(text)
    return load_config(Settings, "cfg.yaml", overrides)


def area(config):
    return SHAPES.build(config.shape).area()


def test_every_way_to_choose_gives_the_same_config():
    expected = load("shape=strip", "shape.widths=3,4").shape
    assert SHAPES.build(expected).area() == 7 and expected.name == "strip"
    for config in (
        load("shape.widths=[3, 4]", "shape=STRIP"),
        load(text="shape: {name: strip, widths: [3, 4]}"),
        load("shape.widths=3,4", text="shape: strip"),
        Settings(shape={"name": "strip", "widths": (3, 4)}),
        Settings(shape=Strip.Config(widths=(3, 4))),
        Settings().changed({"shape": Strip, "shape.widths": [3, 4]}),
        load_config(Settings, None, {"shape": {"name": "strip"}, "shape.widths": [3, 4]}),
    ):
        assert config.shape == expected


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("shape=circle", "There is no shape 'circle'. Choose square, strip, dot or your own"),
        ("shape.widths=3", "shape.widths does not apply to square; it is a key of strip"),
        ("shape.sid=3", "Did you mean 'side'"),
        ("shape.colour=3", "whose keys are side, scale"),
        ("shape.side=0", "'shape.side=0': shape.side is 0; it should be greater"),
        ("shape=nowhere:Ring", "There is no module 'nowhere'"),
        ("shape=my_shapes.py:Ring", "For my_file.py write my_file"),
        ("shape=my_shapes:Disc", "has no class 'Disc'"),
        ("shape=my_shapes:Unfinished", "Unfinished lacks area"),
        ("shape=os:system", "system is no shape"),
        ("shape=my_shapes:Ring shape.radius=wide", "shape.radius is 'wide'"),
        ("extras=my_shapes:Ring", "extras.mine=my_shapes:Ring"),
        ("page.logo.depth=1", "page.logo.depth does not apply to auto"),
    ],
)
def test_mistakes_are_named(overrides, message):
    with pytest.raises(UserError, match=message):
        load(*overrides.split())


def test_a_later_choice_keeps_only_the_keys_that_were_set_and_that_it_has():
    assert load("shape=strip", text="shape: {side: 9, scale: 3}").shape.scale == 3
    assert load("shape=strip", text="shape: {side: 9}").shape.scale == 5
    assert load("shape.side=9").changed({"shape": "strip"}).shape.scale == 5


def test_a_key_of_another_variant_is_refused_even_at_its_default():
    with pytest.raises(UserError, match=r"shape\.side does not apply to dot"):
        load("shape.side=2", "shape=dot")


def test_a_constructor_changes_the_default_variant_and_takes_labels():
    config = Settings(shape={"side": 3}, extras={"margin": {"width": 2}, "mine": Dot, "dot": None})
    assert area(config) == 9
    assert [EXTRAS.build(extra).area() for extra in config.extras.values()] == [2, 0]


def test_a_class_from_inside_a_function_can_be_given():
    class Local(Shape):
        class Config(VariantConfig):
            size: Count = 1

        def area(self):
            return self.config.size

    config = load_config(Settings, None, {"shape": Local, "shape.size": 4})
    assert area(config) == area(config.changed({"run.steps": 2})) == 4
    with pytest.raises(UserError, match="inside a function"):
        area(stored_config(Settings, dump_config(config)))


def test_all_wrong_values_are_reported_together():
    with pytest.raises(UserError, match=r"(?s)run\.steps is 0.*shape\.side is 0.*margin\.width is"):
        load("shape.side=0", "run.steps=0", "extras.margin.width=wide")


def test_auto_keeps_its_keys_until_the_code_chooses():
    logo = load("page.logo.widths=1,2").page.logo
    assert LOGOS.resolved(logo, default="strip").widths == (1, 2)
    with pytest.raises(UserError, match="widths does not apply to dot"):
        LOGOS.resolved(logo, default="dot")
    chosen = load("page.logo=dot").page.logo
    assert LOGOS.resolved(chosen, default="strip").name == "dot"
    assert load(text="page: {logo: null}") == load()


def test_several_variants_are_added_and_removed_by_label():
    config = load("extras.margin=null", "extras.dot={}", "extras.mine=my_shapes:Ring")
    assert [EXTRAS.build(extra).area() for extra in config.extras.values()] == [0, 3]
    assert load(text=dump_config(config)) == config == config.changed({})


def test_a_stored_config_never_imports_a_module():
    text = "shape: {name: 'my_shapes:Ring', radius: 2.0}"
    stored = stored_config(Settings, text).changed({"run.steps": 3})
    with pytest.raises(UserError, match="trust=my_shapes"):
        area(stored)
    assert Settings(shape="my_shapes:Ring").shape.variant is None
    assert not Path("imported").exists()
    named = load("run.steps=3", text=text).changed({"run.dir": None})
    assert Path("imported").exists() and area(named) == area(stored) == 6
    assert differences(stored, named) == []


def test_help_lists_the_keys_of_a_users_variant_and_trust_imports(capsys):
    command = Command(print, Settings, "Draw.")
    assert run_command("draw", command, ["shape=my_shapes:Ring", "--help"]) == 0
    printed = capsys.readouterr().out
    assert "shape.radius=1.0  [my_shapes:Ring]\n      From the centre" in printed
    assert "shape.side=2  [square]" in printed
    del sys.modules["my_shapes"]
    assert run_command("draw", command, ["trust=my_shapes"]) == 0 and "my_shapes" in sys.modules


def test_differences_say_what_may_change_on_a_resume():
    new = load("shape.side=3", "shape.scale=2", "run.steps=5", "extras.margin.width=1")
    assert {d.key: d.on_resume.value for d in differences(load(), new)} == {
        "shape.side": "refused",
        "shape.scale": "tunable",
        "run.steps": "free",
        "extras.margin.width": "tunable",
    }


def test_was_given_knows_a_default_that_was_written_out():
    config = load("shape.side=2", text="run: {seed: 0}").changed({"run.steps": 1000})
    assert all(map(config.was_given, ("shape.side", "run.seed", "run.steps")))
    assert not any(map(config.was_given, ("shape.scale", "run.log_every", "page.logo")))


def test_a_config_travels_to_another_process():
    config = load("shape=dot")
    assert pickle.loads(pickle.dumps(config)) == config  # noqa: S301
