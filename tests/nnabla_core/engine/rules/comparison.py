"""Build many small graphs as one step, and run it on both engines."""

import zlib
from functools import cache

import nnabla as nn
import nnabla.functions as F
import numpy as np

from nnabla_core import Engine, Momentum, Step, constant
from tests.support import assert_close


class Maker:
    """Seeded parameters, sizes and arguments. `shape` is (n, c, h, w)."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.shape = self.n, self.c, self.h, self.w = (
            self.pick(2, 3),
            self.pick(4, 6),
            self.pick(6, 7),
            self.pick(5, 8),
        )
        self.count = 0

    def pick(self, *options):
        return options[self.random.integers(len(options))]

    def two(self, *options):
        return self.pick(*options), self.pick(*options)

    def __call__(self, *shape, low=-2, high=2):
        self.count += 1
        values = np.asarray(self.random.uniform(low, high, shape or self.shape), np.float32)
        x = nn.parameter.get_parameter_or_create(f"p{self.count}", values.shape, values)
        # On XLA a broadcast comes out channels-last, so both orders of storage get tested.
        return F.broadcast(x, x.shape) if self.pick(False, True) else x

    def buffer(self, values):
        """State that is not trained."""
        self.count += 1
        values = np.asarray(values, np.float32)
        return nn.parameter.get_parameter_or_create(f"b{self.count}", values.shape, values, False)

    def positive(self, *shape):
        return self(*shape, low=0.1, high=0.9)

    def indices(self, limit, *shape, low=0):
        return constant(self.random.integers(low, limit, shape))

    def channel(self):
        return self(1, self.c, 1, 1)

    def geometry(self):
        return {"pad": self.two(0, 1), "stride": self.two(1, 2), "dilation": self.two(1, 2)}


def each(names, build):
    return {name: lambda r, name=name: build(getattr(F, name), r) for name in names.split()}


def fixed(y):
    return y.apply(need_grad=False)


def listed(ys):
    return list(ys) if isinstance(ys, (list, tuple)) else [ys]


def built(name, build):
    """A case's outputs, and a loss that weights each of their elements at random."""
    maker = Maker(zlib.crc32(name.encode()))
    with nn.parameter_scope(name):
        ys = listed(build(maker))
    terms = [F.sum(y * constant(maker.random.normal(size=y.shape))) for y in ys if y.need_grad]
    return ys, terms


def run_cases(engine_name, cases):
    """For each case its outputs, and its state and gradients after one update."""
    nn.clear_parameters()
    engine = Engine(engine_name)
    outputs = {}
    terms = []
    with engine.scope("cases") as scope:
        for name, build in cases.items():
            ys, own_terms = built(name, build)
            outputs.update({f"/{name}/y{index}": y for index, y in enumerate(ys)})
            terms += own_terms
    # At rate 1 the solver's first momentum is the gradient.
    step = Step("cases", {}, outputs, F.sum(F.stack(*terms)), Momentum(scope, 1.0))
    results = {**engine.compile(step)(), **engine.read()}
    assert engine.health()["cases"].skipped == 0
    return {name: {k: v for k, v in results.items() if f"/{name}/" in k} for name in cases}


class Comparison:
    """Cases that are compiled together, a group at a time, when the first of them is checked."""

    GROUP = 16

    def __init__(self, cases, reference_cases=None):
        self.cases = cases
        self.reference_cases = reference_cases or cases
        self._results = cache(self._run_group)

    def _run_group(self, group):
        names = list(self.cases)[group * self.GROUP : (group + 1) * self.GROUP]
        expected = run_cases("nnabla", {name: self.reference_cases[name] for name in names})
        return expected, run_cases("xla", {name: self.cases[name] for name in names})

    def check(self, name):
        results = self._results(list(self.cases).index(name) // self.GROUP)
        expected, actual = (result[name] for result in results)
        assert actual.keys() == expected.keys()
        assert any(value.any() for key, value in expected.items() if key.startswith("solver/m/"))
        for key in expected:
            assert_close(actual[key], expected[key], 5e-4, key)
