"""A task of three weights, with state of its own, that can be made to fail at any iteration."""

import json
from typing import ClassVar

import nnabla as nn
import nnabla.functions as F
import nnabla.parametric_functions as PF
import numpy as np

from nnabla_core import Adam, Config, Evaluation, Experiment, Step, Task, fit, load_config
from nnabla_core.config import Tunable


class Scoring(Config):
    not_scored: ClassVar = ("colour",)

    offset: float = 0
    colour: int = 0


class Settings(Experiment):
    rate: Tunable[float] = 0.1
    width: int = 3
    eval: Scoring = Scoring()


class Toy(Task):
    def __init__(self, settings, engine, before=None, after=None, fact=1):
        self.engine = engine
        self.offset = settings.eval.offset
        self.before = before or {}
        self.after = after or {}
        self.fact = fact
        self.total = 0
        scale = nn.Variable(())
        with engine.scope("net") as scope:
            loss = F.mean((PF.affine(F.randn(shape=(4, settings.width)), 1) - 1) ** 2) * scale
        step = Step("regress", {"scale": scale}, {"error": loss}, loss, Adam(scope, settings.rate))
        self.update = engine.compile(step)
        self.scale = 1.0

    def advance(self, iteration):
        self.before.get(iteration, lambda task: None)(self)
        self.total += iteration
        outputs = self.update(iteration, scale=self.scale)
        self.after.get(iteration, lambda task: None)(self)
        return outputs

    def evaluate(self, step):
        picture = np.full((4, 4, 1), step, np.uint8)
        return Evaluation(
            {"<b>score</b>": step}, {"flat": picture}, merit=self.offset - abs(step - 10)
        )

    def facts(self):
        return {"data.path": self.fact}

    def save(self):
        return {"total": np.array(self.total)}

    def restore(self, saved):
        self.total = int(saved["total"])


def train(folder, *overrides, task=Toy, **options):
    usual = ["run.engine=nnabla", "run.steps=20", "run.log_every=2", "run.checkpoint_every=4"]
    settings = load_config(Settings, None, [f"run.dir={folder}", *usual, *overrides])
    return fit(settings, lambda settings, engine: task(settings, engine, **options))


def crash(*_):
    raise ZeroDivisionError


def logged_steps(folder):
    return [
        json.loads(line)["step"] for line in (folder / "metrics.jsonl").read_text().splitlines()
    ]


def saved_steps(folder):
    return sorted(int(path.stem[5:]) for path in folder.glob("checkpoints/*.h5"))
