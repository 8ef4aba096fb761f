"""The data and the random draws that both sides of a lockstep comparison get."""

import numpy as np

STEPS = 20
SHAPE = (4, 3, 4, 8)
LEARNING_RATE = 1e-3
KEPT = slice(None, None, 5)  # of the weights, in the order of their names in diffusers


def draws(step):
    random = np.random.default_rng(step)
    return {
        "data": np.float32(random.uniform(-1, 1, SHAPE)),
        "label": random.integers(3, size=SHAPE[0]),
        "noise": np.float32(random.normal(size=SHAPE)),
        "normal": np.float32(random.normal(size=SHAPE[0])),
        "uniform": np.float32(random.uniform(size=1)),
    }


def flat(weights):
    # The bias of attention's keys changes no output. Adam moves it by rounding errors alone.
    names = [name for name in sorted(weights) if not name.endswith("to_k.bias")]
    return np.concatenate([np.ravel(weights[name]) for name in names])[KEPT]
