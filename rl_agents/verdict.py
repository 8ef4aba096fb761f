"""A policy beside the user's controller and limits, and advice on how its training is going."""

from __future__ import annotations

import math
import operator
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from nnabla_core import Table, UserError
from nnabla_core.io import warn
from nnabla_core.run import plot_traces
from rl_agents.config import LIMIT, EpisodesConfig
from rl_agents.controllers import Controller
from rl_agents.environments.instance import Instance
from rl_agents.episodes import Episode, are_sound, evaluate
from rl_agents.experience.statistics import MOST_INFO_KEYS
from rl_agents.model import Policy

_RELATIONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_MOST_TRACES = 18
_SATURATED_SHARE = 0.9
_EVALUATIONS_TO_STALL = 6


class Limit(NamedTuple):
    """A bound that a named number should keep at every step, such as room>291."""

    text: str
    name: str
    relation: str
    bound: float

    @classmethod
    def parse(cls, text: str) -> Limit:
        """From a text that the settings have checked."""
        name, relation, bound = LIMIT.findall(text)[0]
        return cls(text, name, relation, float(bound))

    def account(self, episodes: Sequence[Episode]) -> dict[str, float | None]:
        """How many steps and episodes broke the limit, and the worst value if that is finite."""
        series = [[row[self.name] for row in e.trace if self.name in row] for e in episodes]
        keeps = _RELATIONS[self.relation]
        broken = [sum(not keeps(value, self.bound) for value in values) for values in series]
        values = np.concatenate(series)
        is_upper = "<" in self.relation
        worst = values.max(initial=-math.inf) if is_upper else values.min(initial=math.inf)
        return {"steps": sum(broken), "episodes": sum(map(bool, broken)), "worst": _finite(worst)}


def _finite(number: float | None) -> float | None:
    """JSON has no NaN or infinity."""
    return float(number) if number is not None and math.isfinite(number) else None


class Judge:
    """Plays a policy and any baseline on the same seeds. The baseline is played only once."""

    def __init__(self, config: EpisodesConfig, info: Sequence[str] | None, prefix: str) -> None:
        """`info` has the keys to compare. `prefix` is that of the settings in a run, or empty."""
        self._config = config
        self._info = info
        self._prefix = prefix
        self._limits = [Limit.parse(text) for text in config.limits]
        self._controller = None
        if config.baseline is not None:
            self._controller = Controller(config.baseline, f"{prefix}baseline", bool(prefix))
        self._baseline: list[Episode] = []

    def play(self, player: Policy | Controller, env: Instance, traced: bool) -> list[Episode]:
        """The episodes, with the traces that `verdict` needs if `traced`."""
        names = [limit.name for limit in self._limits] if traced else None
        return evaluate(player, env, self._config, self._prefix, names)

    def verdict(self, episodes: list[Episode], env: Instance) -> dict[str, Any]:
        """The result for a policy's traced episodes, as plain JSON."""
        players = {"policy": episodes}
        if self._controller is not None:
            self._baseline = self._baseline or self.play(self._controller, env, traced=True)
            players["baseline"] = self._baseline
        everyones = [episode for played in players.values() for episode in played]
        given = dict.fromkeys(key for e in everyones for key in e.summary.final_info)
        keys = list(given)[:MOST_INFO_KEYS] if self._info is None else self._info
        if not self._prefix and not given.keys() >= set(keys):  # a run warns of watch.info
            raise UserError(f"info={','.join(keys)}: the steps gave only {list(given)}.")
        self._check_names(everyones)
        accounts = {name: self._account(played, keys) for name, played in players.items()}
        result: dict[str, Any] = {"seeds": [episode.seed for episode in episodes], **accounts}
        if self._controller is not None:
            returns = [account["returns"] for account in accounts.values()]
            result["baseline"]["name"] = self._config.baseline
            result["difference"] = paired_difference(*returns) if are_sound(everyones) else None
        return result

    def _check_names(self, episodes: list[Episode]) -> None:
        """A run only warns: an environment may give a key at none but its bad steps."""
        known = dict.fromkeys(name for e in episodes for row in e.trace for name in row)
        listed = ", ".join(known)
        for limit in self._limits:
            if limit.name not in known:
                problem = f"The limit {limit.text} names no number of a step: {listed:.600}."
                if not self._prefix:
                    raise UserError(problem)
                warn(problem)

    def _account(self, episodes: list[Episode], keys: Sequence[str]) -> dict[str, Any]:
        info = {}
        for key in keys:
            summaries = [e.summary for e in episodes if key in e.summary.final_info]
            if summaries:
                info[key] = {
                    "mean": fmean(summary.mean_info(key) for summary in summaries),
                    "final": fmean(summary.final_info[key] for summary in summaries),
                }
        rows = episodes[0].trace
        names = dict.fromkeys(name for row in rows for name in row)
        return {
            "returns": [episode.summary.total_reward for episode in episodes],
            "info": info,
            "limits": {limit.text: limit.account(episodes) for limit in self._limits},
            "trace": {name: [_finite(row.get(name)) for row in rows] for name in names},
        }


def paired_difference(ours: Sequence[float], theirs: Sequence[float]) -> dict[str, Any]:
    """The mean of ours - theirs, with Student's 95% interval, which needs two pairs."""
    from scipy.special import stdtrit  # slow to import

    differences = np.subtract(ours, theirs)
    count = len(differences)
    mean = float(differences.mean())
    interval = None
    if count > 1:
        reach = float(stdtrit(count - 1, 0.975) * differences.std(ddof=1) / math.sqrt(count))
        interval = [mean - reach, mean + reach]
    return {"mean": mean, "interval": interval, "wins": int((differences > 0).sum())}


def conclusion(verdict: Mapping[str, Any]) -> str:
    """Which of the two is ahead, in a sentence; empty without a baseline."""
    if "baseline" not in verdict:
        return ""
    difference = verdict["difference"]
    if difference is None:
        return "No verdict: a NaN or infinity cut an episode short."
    if difference["interval"] is None:
        return "No verdict: one episode gives no confidence interval."
    low, high = difference["interval"]
    place = "ahead of" if low > 0 else "behind" if high < 0 else "not clearly apart from"
    return (
        f"The policy is {place} {verdict['baseline']['name']}: its return differs by "
        f"{difference['mean']:+.4g} (95% interval {low:+.4g} to {high:+.4g}), and is higher on "
        f"{difference['wins']} of {len(verdict['seeds'])} seeds."
    )


def verdict_table(verdict: Mapping[str, Any], title: str) -> Table:
    """The returns, the info values and the limits, with a column for each player."""
    players = _players(verdict)
    rows: dict[str, dict[str, str]] = {}
    for player, account in players.items():
        returns = account["returns"]
        cells = {"return": f"{np.mean(returns):.5g} ± {np.std(returns):.3g}"}
        for key, values in account["info"].items():
            cells[key] = f"mean {values['mean']:.5g}, final {values['final']:.5g}"
        for text, limit in account["limits"].items():
            cells[text] = _limit_cell(**limit)
        for name, cell in cells.items():
            rows.setdefault(name, {})[player] = cell
    lines = [[name, *(row.get(player, "–") for player in players)] for name, row in rows.items()]
    seeds = verdict["seeds"]
    title = f"{title}, on seeds {seeds[0]} to {seeds[-1]}"
    return Table(title, ["", *players], lines, conclusion(verdict))


def _limit_cell(steps: int, episodes: int, worst: float | None) -> str:
    if not steps:
        return "never given" if worst is None else f"kept, worst {worst:.5g}"
    value = "not finite" if worst is None else f"{worst:.5g}"
    return f"broken at {steps:,} steps of {episodes:,} episodes, worst {value}"


def traces_picture(verdict: Mapping[str, Any]) -> np.ndarray:
    """The first episode of each player: its actions, the limited numbers, then the others."""
    players = _players(verdict)
    limits = [Limit.parse(text) for text in verdict["policy"]["limits"]]
    bounds = {x.name: [y.bound for y in limits if y.name == x.name] for x in limits}
    names = sorted(
        verdict["policy"]["trace"], key=lambda n: (not n.startswith("action"), n not in bounds)
    )
    panels = {
        name: {player: account["trace"].get(name, []) for player, account in players.items()}
        for name in names[:_MOST_TRACES] or ["reward"]
    }
    return plot_traces(panels, bounds)


def advice(
    metrics: Mapping[str, Sequence[float]], largest_value: float, saturated: float, verdict: str
) -> str:
    """What the records say of a training, after the `verdict`.

    `largest_value` is the most that the rewards so far can add up to, and `saturated` the share of
    the evaluation's continuous actions that lay at a bound.
    """
    sentences = [verdict] if verdict else []
    estimates = metrics.get("estimate/critic", ())
    losses = metrics.get("critic_loss", ())
    # An entropy bonus can also outweigh the rewards, but it leaves the loss small.
    has_grown = len(losses) and not losses[-1] <= 100 * min(losses)
    if has_grown and len(estimates) and not abs(estimates[-1]) <= 10 * largest_value:
        sentences.append(
            f"The critic diverges: it estimates {estimates[-1]:.3g}, where the rewards can add up "
            f"to {largest_value:.3g}. Lower train.critic_learning_rate, train.tau or train.gamma."
        )
    if saturated > _SATURATED_SHARE:
        sentences.append(
            f"The actions are saturated: {saturated:.0%} lie at a bound. Unless the best control "
            "is all or nothing, widen the bounds or give actions a cost."
        )
    returns = metrics.get("return/evaluation", ())
    if len(returns) >= _EVALUATIONS_TO_STALL:
        half = len(returns) // 2
        earlier = max(returns[:half])
        if max(returns[half:]) <= earlier + 0.01 * min(abs(earlier), np.ptp(returns)):
            sentences.append(
                f"The return has stalled: the last {len(returns) - half} evaluations are hardly "
                f"above {earlier:.4g}, if at all. If that is too low, try env.history for hidden "
                "state or delays, a train.gamma nearer 1 for slow effects, or demonstrations."
            )
    return " ".join(sentences)


def _players(verdict: Mapping[str, Any]) -> dict[str, Any]:
    return {name: verdict[name] for name in ("policy", "baseline") if name in verdict}
