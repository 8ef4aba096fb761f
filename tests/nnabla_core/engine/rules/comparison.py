"""Compile many small graphs as one program, and compare it with plain nnabla."""

import zlib
from collections import OrderedDict
from functools import cache

import jax
import nnabla as nn
import nnabla.functions as F
import numpy as np

from nnabla_core import Step, constant
from nnabla_core.engine.capture import capture
from nnabla_core.engine.cluster import ALONE
from nnabla_core.engine.xla.devices import Devices
from nnabla_core.engine.xla.lowering import check_supported, forward
from nnabla_core.engine.xla.target import compiler_options, tracing_for
from nnabla_core.engine.xla.value import Value, state_order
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


class Graph:
    """Some cases, built side by side. The names of variables and outputs start with the case's."""

    def __init__(self, cases):
        self.outputs = {}
        self.weights = {}
        """The gradient of each output."""
        with nn.parameter_scope("", OrderedDict()):
            for name, build in cases.items():
                maker = Maker(zlib.crc32(name.encode()))
                with nn.parameter_scope(name):
                    ys = listed(build(maker))
                for index, y in enumerate(ys):
                    self.outputs[f"{name}/y{index}"] = y
                    self.weights[f"{name}/y{index}"] = np.float32(maker.random.normal(size=y.shape))
            self.variables = nn.get_parameters(grad_only=False)
        self.start = {name: np.float32(x.d.copy()) for name, x in self.variables.items()}
        self.trained = [name for name, x in self.variables.items() if x.need_grad]

    def on_nnabla(self, state):
        """From this state: the outputs, the new state, and the gradients."""
        for name, x in self.variables.items():
            x.d = state[name]
            x.grad.zero()
        varied = {name: y for name, y in self.outputs.items() if y.need_grad}
        terms = [F.sum(y * constant(self.weights[name])) for name, y in varied.items()]
        F.sink(*self.outputs.values(), *terms).forward()
        results = {name: x.d.copy() for name, x in {**self.outputs, **self.variables}.items()}
        F.sink(*terms).backward()
        gradients = {f"{name} gradient": self.variables[name].g.copy() for name in self.trained}
        return {**results, **gradients}

    def compiled(self):
        """The same function as `on_nnabla`, by the XLA rules."""
        names = {x: name for name, x in self.variables.items()}
        program = capture(Step("cases", {}, self.outputs), names)
        check_supported(program)
        weights = {n: w if self.outputs[n].need_grad else 0 * w for n, w in self.weights.items()}

        def values(state):
            stored = {n: Value.plain(x).stored_as(state_order(x.ndim)) for n, x in state.items()}
            _, (changed, outputs) = forward(program, stored, {}, jax.numpy.zeros(3, np.uint32))
            return outputs, {n: Value(x, state_order(x.ndim)).array for n, x in changed.items()}

        def run(state, weights):
            outputs, backward, changed = jax.vjp(values, state, has_aux=True)
            (gradients,) = backward(weights)
            return {**outputs, **changed, **{f"{n} gradient": gradients[n] for n in self.trained}}

        devices = Devices("auto", ALONE)
        with tracing_for(devices):
            lowered = jax.jit(run).lower(self.start, weights)
        executable = lowered.compile(compiler_options(devices.platform, True))
        return lambda state: {**state, **jax.device_get(executable(state, weights))}


class Comparison:
    """Cases that are compiled together, a group at a time, when the first of them is checked."""

    GROUP = 16

    def __init__(self, cases, reference_cases=None):
        self.cases = cases
        self.reference_cases = reference_cases or cases
        self._group = cache(self._group)
        self._run = cache(self._run)

    def _group(self, number):
        names = list(self.cases)[number * self.GROUP : (number + 1) * self.GROUP]
        reference = Graph({name: self.reference_cases[name] for name in names})
        return reference, Graph({name: self.cases[name] for name in names}).compiled()

    def _run(self, number, change):
        reference, on_xla = self._group(number)
        state = dict(reference.start)
        if change is not None:
            state.update({name: change(name, state[name].copy()) for name in reference.trained})
        return reference.on_nnabla(state), on_xla(state)

    def results(self, name, change=None):
        """A case's arrays by name, from nnabla and from XLA. `change` edits the parameters."""
        both = self._run(list(self.cases).index(name) // self.GROUP, change)
        return [{k: v for k, v in arrays.items() if k.startswith(f"{name}/")} for arrays in both]

    def check(self, name):
        expected, actual = self.results(name)
        assert actual.keys() == expected.keys()
        assert any(value.any() for key, value in expected.items() if key.endswith(" gradient"))
        for key in expected:
            assert_close(actual[key], expected[key], 5e-4, key)
