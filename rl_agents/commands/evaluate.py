"""The evaluate command: play a run's policy on fixed seeds."""

from __future__ import annotations

import json
from contextlib import closing
from pathlib import Path
from typing import Any, Optional

from pydantic import Field

from nnabla_core import Command, Config, UserError
from nnabla_core.config import Code, Count, EngineConfig, FullPath, require_trust
from nnabla_core.io import check_output, save_picture, say, write_text
from nnabla_core.run import publish_tables
from rl_agents.config import EnvConfig, EpisodeCount, EpisodesConfig
from rl_agents.environments.instance import LocalInstance
from rl_agents.environments.making import EnvMaker
from rl_agents.environments.pool import evaluation_seed
from rl_agents.episodes import Episode, scores_of, step_cap
from rl_agents.evaluation import FRAMES_PER_SECOND, check_can_draw, film, open_for_filming
from rl_agents.model import load
from rl_agents.verdict import Judge, traces_picture, verdict_table


class OtherEnvConfig(Config):
    """Changes to the run's own environment."""

    id: Code[Optional[str]] = None
    """Another environment with the same spaces, inside the run's wrappers; by default its own."""
    kwargs: dict[str, Any] = Field(default={})
    """Keyword arguments. On the run's own environment, they are added to the run's."""
    time_limit: Optional[Count] = None
    """Truncate episodes after this many steps; by default as in training."""

    def applied_to(self, own: EnvConfig) -> EnvConfig:
        """The environment to evaluate in."""
        if self.id in (None, own.id):
            kwargs = _merged(own.kwargs, self.kwargs)
            changes = {"kwargs": kwargs, "time_limit": self.time_limit or own.time_limit}
        else:
            changes = {**self.model_dump(), "vectorised": False}
        return own.model_copy(update=changes)  # the wrappers stay stored ones, which need trust


class EvaluateConfig(EngineConfig, EpisodesConfig):
    """The settings of the evaluate command."""

    episodes: EpisodeCount = 100
    """Episodes to play, without noise."""
    gif: Optional[FullPath] = None
    """Film the first episode, up to 30 seconds of it, into this .gif file."""
    info: Optional[tuple[str, ...]] = None
    """Keys of info to compare. By default those of the run's watch.info, or the first 16."""
    out: Optional[FullPath] = None
    """Write the returns, info values, limits and the first episode's traces to this .json file."""
    env: OtherEnvConfig = OtherEnvConfig()


def evaluate_run(run: str, config: EvaluateConfig) -> None:
    """Print the scores of the run's policy. If asked, judge it and film it."""
    if config.gif is not None and config.gif.suffix.lower() != ".gif":
        raise UserError(f"gif={config.gif} is no GIF's name. Write, say, gif=episode.gif.")
    if config.out is not None:
        if config.out.suffix.lower() != ".json":
            raise UserError(f"out={config.out} must end in .json.")
        check_output(config.out, is_file=True)
    policy = load(run, config.engine, config.device)
    if config.gif is not None:
        check_output(config.gif, is_file=True, key="gif")
    env_config = config.env.applied_to(policy.config.env)
    require_trust(env_config, "env")
    maker = EnvMaker(env_config, trained=policy.spaces)
    run_seed = policy.config.run.seed
    judge = Judge(config, config.info or policy.config.watch.info, prefix="")
    is_judged = config.wants_verdict or config.info is not None or config.out is not None

    with closing(LocalInstance(maker, evaluation_seed(run_seed))) as env:
        if config.gif is not None:
            check_can_draw(env)
        say(f"Engine: {policy.engine.description}.")
        episodes = judge.play(policy, env, traced=is_judged)
        verdict = judge.verdict(episodes, env) if is_judged else {}
    say(f"{env_config.id}: {_summary(episodes)}")
    if verdict:
        _publish(verdict, Path(run).expanduser(), config)

    if config.gif is not None:  # only now, because the environment may allow one instance
        with open_for_filming(maker, run_seed) as env:
            frames = film(policy, env, config.seed, step_cap(env, config), seconds=30, side=500)
        save_picture(frames, config.gif, FRAMES_PER_SECOND)
        say(f"Wrote {config.gif}")


def _publish(verdict: dict[str, Any], run: Path, config: EvaluateConfig) -> None:
    """Print a verdict, and write it to `out` and into the report of a run's folder."""
    changes = config.env.model_dump(exclude_defaults=True)
    table = verdict_table(verdict, f"Verdict with env={changes}" if changes else "Verdict")
    say(str(table))
    if config.out is not None:
        write_text(config.out, json.dumps(verdict, indent=1))
        say(f"Wrote {config.out}")
    if config.wants_verdict and (run / "report.html").is_file():
        publish_tables(run, [table], {"traces": traces_picture(verdict)})
        say(f"Report:   {run / 'report.html'}")


def _merged(base: Any, changes: Any) -> Any:
    """Nested keyword arguments change one leaf at a time."""
    if not (isinstance(base, dict) and isinstance(changes, dict)):
        return changes
    return {**base, **{key: _merged(base.get(key), value) for key, value in changes.items()}}


def _summary(episodes: list[Episode]) -> str:
    scores = scores_of(episodes)
    returns = [episode.summary.total_reward for episode in episodes]
    text = (
        f"return {scores['return/evaluation']:.5g} ± {scores['return_spread']:.3g} (mean ± "
        f"standard deviation) over {len(episodes)} episodes, seeds {episodes[0].seed} to "
        f"{episodes[-1].seed}.\nWorst {min(returns):.5g}, best {max(returns):.5g}, mean length "
        f"{scores['length/evaluation']:.0f}."
    )
    if "success/evaluation" in scores:
        text += f" Success rate {scores['success/evaluation']:.0%}."
    return text


EVALUATE = Command(
    evaluate_run, EvaluateConfig, "Play a run's policy on fixed seeds.", target="RUN"
)
