"""The networks and the losses of each algorithm, written again in NumPy."""

import numpy as np

from rl_agents.algorithms import ALGORITHMS
from tests.support import assert_close

BATCH, FEATURES, ACTIONS = 16, 3, 2


class Reference:
    """The networks in float64 NumPy, on a snapshot of the engine's state."""

    layer_norm = False  # of the critics

    def __init__(self, state):
        self.state = {name: value.astype(np.float64) for name, value in state.items()}

    def perceptron(self, scope, x, layer_norm=False):
        for layer in ("hidden0", "hidden1", "output"):
            prefix = f"{scope}/{layer}/" + ("affine/" if "actor" in scope else "")
            x = x @ self.state[prefix + "W"] + self.state[prefix + "b"]
            if layer_norm and layer != "output":
                x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
            x = x if layer == "output" else np.maximum(x, 0)
        return x

    def q(self, scope, *arguments):
        """(networks, batch, 1)"""
        return self.perceptron(scope, np.concatenate(arguments, 1), self.layer_norm)

    def quantiles(self, scope, *arguments):
        """(batch, quantiles), of one critic with layer norms"""
        return 10 * self.perceptron(scope, np.hstack(arguments), layer_norm=True)[0]

    def action(self, scope, s):
        return np.tanh(self.perceptron(scope, s))

    def sample(self, s, noise):
        mean, log_std = np.split(self.perceptron("actor", s), 2, axis=1)
        log_std = log_std.clip(-20, 2)
        u = mean + np.exp(log_std) * noise
        density = np.exp(-0.5 * noise**2) / (np.exp(log_std) * np.sqrt(2 * np.pi))
        log_prob = np.log(density * np.cosh(u) ** 2).sum(1, keepdims=True)
        return np.tanh(u), log_prob, mean, log_std

    def distributions(self, scope, x, running=False):
        """XQC's (probabilities (2, batch, atoms), moments by name)"""
        moments = {}
        for layer in range(3):
            names = [f"critic_statistics/norm{layer}/{name}" for name in ("mean", "variance")]
            moments.update(zip(names, (x.mean(-2, keepdims=True), x.var(-2, keepdims=True))))
            mean, variance = ((self.state if running else moments)[name] for name in names)
            x = (x - mean) / np.sqrt(variance + 1e-3) * self.state[f"{scope}/norm{layer}/gain"]
            if layer:
                x = np.maximum(x + self.state[f"{scope}/norm{layer}/shift"], 0)
            x = x @ self.state[f"{scope}/matrix{layer}"]
        return softmax(x + self.state[f"{scope}/bias"]), moments


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def squared_errors(values, y):
    return ((values - y) ** 2).mean(axis=(1, 2)).sum()


# `old` is the state before the update, `new` after it: the actor sees the new critic.
def ddpg_losses(old, new, s, a, r, s2, discount, draws):
    y = r + discount * old.q("target_critic", s2, old.action("target_actor", s2))[0]
    return {
        "critic_loss": squared_errors(old.q("critic", s, a), y),
        "actor_loss": -new.q("critic", s, old.action("actor", s)).mean(),
    }


def td3_losses(old, new, s, a, r, s2, discount, draws):
    (noise,) = draws
    assert noise.shape == (BATCH, ACTIONS)
    unclipped = old.action("target_actor", s2) + (0.6 * noise).clip(-0.5, 0.5)
    assert np.abs(0.6 * noise).max() > 0.5 and np.abs(unclipped).max() > 1  # both clips matter
    y = r + discount * old.q("target_critic", s2, unclipped.clip(-1, 1)).min(0)
    return {
        "critic_loss": squared_errors(old.q("critic", s, a), y),
        "actor_loss": -new.q("critic", s, old.action("actor", s))[0].mean(),
    }


def sac_losses(old, new, s, a, r, s2, discount, draws):
    a2, log_prob2, *_ = old.sample(s2, draws[0])
    y = r + discount * (old.q("target_critic", s2, a2).min(0) - 0.3 * log_prob2)
    tried, log_prob, *_ = old.sample(s, draws[1])
    return {
        "critic_loss": squared_errors(old.q("critic", s, a), y),
        "actor_loss": (0.3 * log_prob - new.q("critic", s, tried).min(0)).mean(),
        "temperature_loss": -np.log(0.3) * (log_prob - ACTIONS).mean(),
    }


def sac_v_losses(old, new, s, a, r, s2, discount, draws):
    y = 5 * r + discount * old.q("target_value", s2)[0]
    tried, log_prob, *_ = old.sample(s, draws[0])
    soft_value = new.q("critic", s, tried).min(0) - log_prob
    tried, log_prob, mean, log_std = old.sample(s, draws[1])
    penalty = 0.1 * 0.5 * ((mean**2).mean() + (log_std**2).mean())
    return {
        "critic_loss": squared_errors(old.q("critic", s, a), y),
        "value_loss": squared_errors(old.q("value", s), soft_value),
        "actor_loss": (log_prob - new.q("critic", s, tried).min(0)).mean() + penalty,
    }


def td3_bc_losses(old, new, s, a, r, s2, discount, draws):
    tried = old.action("actor", s)
    q = new.q("critic", s, tried)[0]
    return {
        **td3_losses(old, new, s, a, r, s2, discount, draws),
        "actor_loss": -2.5 / np.abs(q).mean() * q.mean() + ((tried - a) ** 2).mean(),
    }


def sac_discrete_losses(old, new, s, a, r, s2, discount, draws):
    prob, prob2 = (softmax(old.perceptron("actor", x)) for x in (s, s2))
    next_v = (prob2 * (old.q("target_critic", s2).min(0) - 0.3 * np.log(prob2))).sum(1)
    taken = old.q("critic", s)[:, np.arange(BATCH), a.argmax(1), None]
    entropy = -(prob * np.log(prob)).sum(1).mean()
    return {
        "critic_loss": squared_errors(taken, r + discount * next_v[:, None]),
        "actor_loss": -0.3 * entropy - (prob * new.q("critic", s).min(0)).sum(1).mean(),
        "temperature_loss": np.log(0.3) * (entropy - 0.4 * np.log(ACTIONS)),
    }


def quantile_loss(quantiles, y, kappa=1):
    u = y[:, None, :] - quantiles[..., None]  # (..., row, quantile, target)
    is_far = np.abs(u) > kappa
    if kappa == 1:  # a narrow one has a test of its own
        assert is_far.sum() > 10 and (~is_far).sum() > 10  # both parts of Huber's loss
    huber = np.where(is_far, np.abs(u) - kappa / 2, u**2 / (2 * kappa))
    levels = np.linspace(0, 1, 2 * quantiles.shape[-1] + 1)[1::2, None]
    return (np.where(u < 0, 1 - levels, levels) * huber).mean()


def tqc_losses(old, new, s, a, r, s2, discount, draws):
    a2, log_prob2, *_ = old.sample(s2, draws[0])
    kept = np.sort(np.hstack(old.q("target_critic", s2, a2)))[:, : 3 * (5 - 2)]
    y = r + discount * (kept - 0.3 * log_prob2)
    tried, log_prob, *_ = old.sample(s, draws[1])
    return {
        "critic_loss": quantile_loss(old.q("critic", s, a), y),
        "actor_loss": 0.3 * log_prob.mean() - new.q("critic", s, tried).mean(),
        "temperature_loss": -np.log(0.3) * (log_prob - ACTIONS).mean(),
    }


def tqc_single_losses(old, new, s, a, r, s2, discount, draws):
    a2, log_prob2, *_ = old.sample(s2, draws[0])
    y = r + discount * (old.quantiles("target_critic", s2, a2)[:, : 5 - 3] - 0.3 * log_prob2)
    tried, log_prob, *_ = old.sample(s, draws[1])
    return {
        "critic_loss": quantile_loss(old.quantiles("critic", s, a), y, 0.05),
        "actor_loss": 0.3 * log_prob.mean() - new.quantiles("critic", s, tried).mean(),
        "temperature_loss": -np.log(0.3) * (log_prob - ACTIONS).mean(),
    }


def xqc_losses(old, new, s, a, r, s2, discount, draws):
    atoms = np.arange(-5.0, 6)
    a2, log_prob2, *_ = old.sample(s2, draws[0])
    both = np.block([[s, a], [s2, a2]])
    next_prob, _ = old.distributions("target_critic", both)
    scale = np.sqrt((r**2).mean()) / (1 - 0.5) / 2
    y = np.zeros((BATCH, len(atoms)))
    for row in range(BATCH):
        lower = min(next_prob[:, BATCH + row], key=atoms.dot)
        for atom, p in zip(atoms, lower):
            value = r[row, 0] / scale + discount[row, 0] * (atom - 0.3 * log_prob2[row, 0])
            place = np.clip(value + 5, 0, 10 - 1e-9)
            y[row, int(place) : int(place) + 2] += p * np.array([1 - place % 1, place % 1])
    prob, moments = old.distributions("critic", both)
    for name, moment in moments.items():
        assert_close(new.state[name], 0.99 * old.state[name] + 0.01 * moment, 1e-5, name)
    for layer in range(3):
        assert np.allclose(np.linalg.norm(new.state[f"critic/matrix{layer}"], axis=1), 1)
    tried, log_prob, *_ = old.sample(s, draws[1])
    q = new.distributions("critic", np.hstack([s, tried]), running=True)[0] @ atoms
    return {
        "critic_loss": -(y * np.log(prob[:, :BATCH])).sum(2).mean(1).sum(),
        "actor_loss": 0.3 * log_prob.mean() - q.min(0).mean(),
        "temperature_loss": -np.log(0.3) * (log_prob - ACTIONS / 2).mean(),
    }


NAMES = [name for name in ALGORITHMS.built_in if name != "sac_mixed"]  # see test_choices.py
LOSSES = {name: globals()[f"{name}_losses"] for name in NAMES}
