"""The commands of `python -m rl_agents`."""

from __future__ import annotations

from contextlib import closing
from pathlib import Path
from typing import Any, Optional

import numpy as np
from pydantic import Field

from nnabla_core import Command, Config, UserError
from nnabla_core.config.models import Count, EngineConfig, FullPath
from nnabla_core.files import check_writable
from nnabla_core.pictures import save_picture
from nnabla_core.progress import say
from rl_agents.config import AgentConfig, EnvConfig, EpisodesConfig
from rl_agents.environments import make_env
from rl_agents.evaluation import evaluate, mean_and_spread
from rl_agents.filming import FRAMES_PER_SECOND, check_can_draw, film
from rl_agents.policy import load
from rl_agents.training import train


class OtherEnvConfig(Config):
    id: Optional[str] = None
    """Another environment with the same spaces; by default the run's own."""
    kwargs: dict[str, Any] = Field(default={})
    """Keyword arguments. On the run's own environment, they are added to the run's."""
    time_limit: Optional[Count] = None
    """Truncate episodes after this many steps; by default as in training."""

    def applied_to(self, own: EnvConfig) -> EnvConfig:
        base = own if self.id is None or self.id == own.id else EnvConfig(id=self.id)
        kwargs, time_limit = {**base.kwargs, **self.kwargs}, self.time_limit or base.time_limit
        return base.changed({"kwargs": kwargs, "time_limit": time_limit})


class EvaluateConfig(EngineConfig, EpisodesConfig):
    episodes: Count = 100
    """Episodes to play, without noise."""
    gif: Optional[FullPath] = None
    """Film the first episode, up to 30 seconds of it, into this .gif file."""
    env: OtherEnvConfig = OtherEnvConfig()


class ExportConfig(Config):
    out: FullPath = Path("policy.nnp")
    """The .nnp file to write."""


def evaluate_run(run: str, config: EvaluateConfig) -> None:
    if config.gif is not None:
        if config.gif.suffix.lower() != ".gif":
            raise UserError(f"gif={config.gif} is no GIF's name. Write, say, gif=episode.gif.")
        check_writable(config.gif, is_file=True)
    policy = load(run, config.engine, config.device)
    env_config = config.env.applied_to(policy.config.env)
    with closing(make_env(env_config)) as env:
        if env.spaces.layouts != policy.spaces.layouts:
            raise UserError(
                f"env.id={env_config.id} has the spaces {env.spaces.layouts!r:.300}, but {run} was "
                f"trained on {policy.spaces.layouts!r:.300}. Choose one with the same spaces."
            )
        if config.gif is not None:
            check_can_draw(env)
        say(f"Engine: {policy.engine.description}.")
        episodes = evaluate(policy, env, config)
    mean, spread = mean_and_spread(episodes)
    returns, lengths, _ = zip(*episodes)
    say(
        f"{env_config.id}: return {mean:.1f} ± {spread:.1f} (mean ± standard deviation) over "
        f"{len(episodes)} episodes, seeds {config.seed} to {config.seed + len(episodes) - 1}.\n"
        f"Worst {min(returns):.1f}, best {max(returns):.1f}, mean length {np.mean(lengths):.0f}."
    )
    if config.gif is not None:
        frames = film(policy, env_config, config.seed, config.max_steps, seconds=30, side=500)
        save_picture(frames, config.gif, FRAMES_PER_SECOND)
        say(f"Wrote {config.gif}")


def export_run(run: str, config: ExportConfig) -> None:
    policy = load(run, engine="nnabla", device="cpu")
    policy.export(config.out)
    say(
        f"Wrote {config.out}: the network 'policy', from observation (batch, "
        f"{policy.spaces.observation_size}) to action (batch, {policy.spaces.action_size})."
    )


COMMANDS = {
    "train": Command(train, AgentConfig, "Train an agent, or resume.", preset="sac/pendulum"),
    "evaluate": Command(
        evaluate_run, EvaluateConfig, "Play a run's policy on fixed seeds.", target="RUN"
    ),
    "export": Command(export_run, ExportConfig, "Write a run's policy as an .nnp.", target="RUN"),
}
