import itertools

import numpy as np
import pytest

from enas.searchers.lstm import LstmController
from nnabla_core import Engine
from tests.enas.spaces import macro_space, micro_space
from tests.support import assert_close


def make(space, engine_name="nnabla", **settings):
    engine = Engine(engine_name)
    config = LstmController.Config(name="lstm", **{"width": 16, **settings})
    return LstmController(config, space, engine), engine


def everything(space):
    return np.array(list(itertools.product(*map(range, space.options))))


def sharpen(engine, factor=3):
    """Fresh weights give a nearly uniform policy, which would hide most mistakes."""
    engine.write(
        {n: v * (factor if n.startswith("controller/") else 1) for n, v in engine.read().items()}
    )


@pytest.mark.parametrize("space", [macro_space(4), micro_space(1)], ids=["macro", "micro"])
def test_it_finds_a_known_best_architecture_sooner_than_random_sampling(space):
    random = np.random.default_rng(0)
    best = np.array(space.random_decisions(random))
    controller, _ = make(space, batch_size=8, learning_rate=0.01, skip_weight=0, width=32)
    tried = []
    for _ in range(200):
        samples = controller.sample(random)
        tried += [(row == best).all() for row in samples]
        controller.update(samples, (samples == best).mean(axis=1))
    expected_by_chance = np.prod(space.options)  # 82,944 and 10,000
    assert any(tried) and tried.index(True) < expected_by_chance / 10
    final = np.concatenate([controller.sample(random) for _ in range(20)])
    rows, counts = np.unique(final, axis=0, return_counts=True)
    assert rows[counts.argmax()].tolist() == best.tolist()


def test_probabilities_sum_to_one_and_match_how_often_each_child_is_drawn(engine_name):
    children = everything(space := macro_space(2))
    controller, engine = make(space, engine_name, batch_size=len(children))
    sharpen(engine)
    probability = np.exp(controller.log_probability(children))
    assert probability.sum() == pytest.approx(1, abs=1e-5)
    assert probability.max() > 5 * probability.min()
    random = np.random.default_rng(0)
    drawn = np.concatenate([controller.sample(random) for _ in range(200)])
    seen = np.bincount(np.ravel_multi_index(drawn.T, space.options), minlength=len(children))
    assert np.abs(seen / len(drawn) - probability).max() < 0.01


def test_no_choice_dies_out():
    children = everything(space := macro_space(1))
    controller, engine = make(space, batch_size=6, logit_bound=1.0)
    engine.write({**engine.read(), "controller/operation/b": np.float32([1e4, -1e4, 0, 0, 0, 0])})
    assert np.ptp(controller.log_probability(children)) == pytest.approx(2, abs=1e-4)


def test_the_better_rewarded_child_becomes_more_likely(engine_name):
    controller, _ = make(macro_space(2), engine_name, batch_size=2, skip_weight=0)
    pair = np.array([[0, 1, 0], [2, 3, 1]])
    before = controller.log_probability(pair)
    controller.update(pair, [0.9, 0.8])
    after = controller.log_probability(pair)
    assert after[0] > before[0] and after[1] < before[1]


def test_the_baseline_is_a_moving_mean_that_lives_in_the_state(engine_name):
    settings = {"batch_size": 2, "baseline_decay": 0.75, "skip_weight": 0, "entropy_weight": 0}
    controller, engine = make(macro_space(2), engine_name, **settings)
    same = np.array([[0, 1, 0]] * 2)
    used = [float(controller.update(same, [r, r])["reward/baseline"]) for r in (0.8, 0.8)]
    other, restored = make(macro_space(2), engine_name, **settings)
    restored.write(engine.read())
    before = other.log_probability(same)[0]
    used += [float(other.update(same, [r, r])["reward/baseline"]) for r in (0.4, 0.4, 0.4)]
    assert_close(used, [0.8, 0.8, 0.8, 0.7, 0.625])
    # A positive reward, but below the baseline. Had that been reset, the child would have gained.
    assert other.log_probability(same)[0] < before


def test_the_skip_penalty_pulls_the_rate_of_skips_to_its_target():
    space, random = macro_space(3), np.random.default_rng(0)
    controller, _ = make(space, batch_size=64, skip_rate=0.15, skip_weight=1, learning_rate=0.02)
    for _ in range(100):
        outputs = controller.update(controller.sample(random), np.zeros(64))
    drawn = np.concatenate([controller.sample(random) for _ in range(20)])
    assert drawn[:, np.array(space.options) == 2].mean() == pytest.approx(0.15, abs=0.03)
    assert outputs["skip_penalty"] < 0.005


def test_the_entropy_bonus_leads_to_the_softmax_of_the_rewards():
    """max E[r] + w H has the closed form p ∝ exp(r / w)."""
    rewards, random = np.array([0, 0, 0.1, 0.1, 0.2, 0.3]), np.random.default_rng(0)
    controller, _ = make(macro_space(1), batch_size=96, entropy_weight=0.2, learning_rate=0.01)
    for _ in range(300):
        samples = controller.sample(random)
        controller.update(samples, rewards[samples[:, 0]])
    probability = np.exp(controller.log_probability(np.arange(96)[:, None] % 6))[:6]
    assert np.abs(probability - np.exp(rewards / 0.2) / np.exp(rewards / 0.2).sum()).max() < 0.04
