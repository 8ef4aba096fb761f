"""The settings of an agent's training. The defaults are the sac/pendulum preset."""

from __future__ import annotations

import re
from typing import Annotated, Any, ClassVar, Literal, Optional, Union

from pydantic import Field, field_validator, model_validator

from nnabla_core import Config, Experiment, RunConfig
from nnabla_core.config import (
    Code,
    Count,
    Fraction,
    Free,
    FullPath,
    Natural,
    Seed,
    Tunable,
    VariantConfig,
)
from rl_agents.algorithms import ALGORITHMS
from rl_agents.algorithms.base import ModelConfig, UpdateConfig
from rl_agents.environments.arguments import packed
from rl_agents.noise import NOISES

EpisodeCount = Annotated[int, Field(ge=1, le=100_000)]
WrapperEntry = Union[str, Annotated[dict[str, dict[str, Any]], Field(min_length=1, max_length=1)]]

LIMIT = re.compile(
    r"^\s*([^<>]*[^<>\s])\s*([<>]=?)\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*$"
)
"""A limit's name, relation and bound."""

_MOST_PROCESSES = 1024
_MOST_ROWS_IN_A_ROUND = 2**24


class EnvConfig(Config):
    """The environment, and how many copies of it run."""

    id: Code[Optional[str]] = "Pendulum-v1"
    """A Gymnasium id, module:Id or module:Class. The module may be in the current folder."""
    kwargs: dict[str, Any] = Field(default={})
    """Keyword arguments for the environment, as in env.kwargs.g=9.81. They may be nested."""
    time_limit: Optional[Count] = None
    """Truncate episodes after this many steps; by default the environment's own limit, if any."""
    wrappers: Code[tuple[WrapperEntry, ...]] = ()
    """Classes of gymnasium.wrappers or module:Class, innermost first; or {Class: {key: value}}."""
    frames: Annotated[int, Field(ge=1, le=64)] = 1
    """Observe a stack of this many of the latest observations. The buffer holds each once."""
    history: Annotated[int, Field(ge=1, le=64)] = 1
    """Act on this many of the latest observations and actions, which the policy itself keeps."""
    mask: Optional[str] = None
    """The key of info that says which options of the choices are allowed, such as action_mask."""
    count: Annotated[int, Field(ge=1, le=4096)] = 1
    """Copies of the environment. An iteration is one step in each."""
    vectorised: bool = False
    """Make the copies as one VectorEnv, by the vector entry point of env.id."""
    processes: Free[bool] = False
    """Give each copy a process of its own: for a slow environment, or one with global state."""
    real_time: Free[bool] = False
    """For a real machine: use one instance, never replay actions, and learn between episodes."""

    @field_validator("kwargs", "wrappers")
    @classmethod
    def _pack_arrays(cls, arguments: Any) -> Any:
        return packed(arguments)


class TrainConfig(UpdateConfig):
    """The updates, and the replay buffer that feeds them."""

    buffer_size: Count = 1_000_000
    """Transitions that the replay buffer holds, over all copies of the environment."""
    random_steps: Natural = 500
    """Iterations before the first update. Their actions are random, unless run.init_from is set."""
    updates: Annotated[int, Field(ge=1, le=65_536)] = 1
    """Updates in each round. A round is one call to the engine."""
    update_every: Count = 1
    """Iterations between rounds of updates."""
    stop_at_return: Free[Optional[float]] = None
    """End at the first evaluation with this mean return; without any, at this rolling return."""


class HindsightConfig(Config):
    """Hindsight experience replay, for goal environments."""

    strategy: Literal["none", "future", "final"] = "none"
    """Replay steps with a goal that their episode achieved: at a random later step, or its last."""
    share: Tunable[Fraction] = 0.8
    """The share of sampled steps whose goal is replaced."""


class DemonstrationsConfig(Config):
    """Recorded episodes to learn from."""

    path: Free[Optional[FullPath]] = None  # a run's facts hold their fingerprint, so they may move
    """An .npz file of transitions, or the folder of a Minari data set."""
    controller: Code[Optional[str]] = None
    """Your own controller, as module:function or module:Class, which is recorded at the start."""
    steps: Count = 2000
    """The steps that the controller plays."""
    share: Tunable[Fraction] = 0.5
    """The share of each batch that the demonstrations supply, beside the agent's own experience."""
    offline: bool = False
    """Learn from the demonstrations alone. The environment is then only evaluated in."""

    @model_validator(mode="after")
    def _check_path(self) -> DemonstrationsConfig:
        if self.offline and self.path is None and self.controller is None:
            raise ValueError("demonstrations.offline needs demonstrations.path or .controller")
        if self.path is not None and self.controller is not None:
            raise ValueError("give demonstrations.path or demonstrations.controller, not both")
        return self


class WatchConfig(Config):
    """What is recorded of the training's episodes."""

    episodes: EpisodeCount = 20
    """The rolling means cover this many of the latest episodes."""
    info: Optional[tuple[str, ...]] = None
    """Keys of info to record, and to show in the progress line. By default all are recorded."""


class EpisodesConfig(Config):
    """The episodes of one evaluation."""

    episodes: EpisodeCount = 10
    """Episodes in an evaluation, played without noise."""
    seed: Seed = 0
    """Episode i is reset with this seed plus i."""
    max_steps: Optional[Annotated[int, Field(ge=1, le=10**8)]] = None
    """An evaluation episode that has not ended by this step is stopped. By default 10,000, or the
    environment's time limit if that is longer."""
    baseline: Free[Code[Optional[str]]] = None
    """Your own controller, as module:function or module:Class, to play on the same seeds."""
    limits: Free[tuple[str, ...]] = ()
    """What each step should keep, as in 'room>291,action<0.8', of info, observation or action."""

    @field_validator("limits")
    @classmethod
    def _check_limits(cls, limits: tuple[str, ...]) -> tuple[str, ...]:
        for limit in limits:
            if not LIMIT.match(limit):
                raise ValueError(f"'{limit}' is not a name, then <, <=, > or >=, then a number")
        return limits

    @property
    def wants_verdict(self) -> bool:
        """Whether there is a baseline or a limit to hold the policy against."""
        return self.baseline is not None or bool(self.limits)


class EvalConfig(EpisodesConfig):
    """The evaluations during training."""

    gif: bool = True
    """Film the start of each evaluation's first episode, if the environment can be drawn."""
    instance: Literal["auto", "separate", "training", "none"] = "auto"
    """The instance to evaluate in, if any. auto is a separate one, where that is possible."""


class AgentConfig(Experiment):
    """The settings of an agent's training."""

    kind: ClassVar[str] = "agent"

    algorithm: VariantConfig = ALGORITHMS.field("sac")
    """The algorithm. sac_discrete and sac_mixed are for choices, td3_bc for learning offline."""
    auto: Free[bool] = False
    """Suit a new run's algorithm, encoder, hindsight, copies and updates to the environment."""
    run: RunConfig = RunConfig(steps=12_000, log_every=200, eval_every=2000, checkpoint_every=4000)
    env: EnvConfig = EnvConfig()
    model: ModelConfig = ModelConfig()
    train: TrainConfig = TrainConfig()
    noise: VariantConfig = NOISES.field("auto")
    """Added to actions in training. auto is gaussian for a deterministic actor, or else none."""
    her: HindsightConfig = HindsightConfig()
    demonstrations: DemonstrationsConfig = DemonstrationsConfig()
    watch: Free[WatchConfig] = WatchConfig()
    eval: EvalConfig = EvalConfig()

    @property
    def has_single_steps(self) -> bool:
        """Whether a transition spans one step and one observation, as hindsight needs."""
        return max(self.train.n_step, self.env.frames, self.env.history) == 1

    @model_validator(mode="after")
    def _check_combinations(self) -> AgentConfig:
        if self.train.buffer_size < 2 * self.env.count:
            raise ValueError(f"train.buffer_size must be at least {2 * self.env.count}")
        if self.train.updates * self.train.batch_size > _MOST_ROWS_IN_A_ROUND:
            most = f"{_MOST_ROWS_IN_A_ROUND:,}"
            raise ValueError(f"train.updates times train.batch_size must be at most {most}")
        if self.env.processes and self.env.count > _MOST_PROCESSES:
            raise ValueError(f"with env.processes, env.count must be at most {_MOST_PROCESSES}")
        if self.env.real_time and (self.env.count > 1 or self.eval.instance == "separate"):
            raise ValueError("env.real_time has one instance: set env.count=1 eval.instance=auto")
        if self.env.frames > 1 and self.env.history > 1:
            raise ValueError("env.history holds frames already: leave env.frames out")
        if self.her.strategy != "none" and not self.has_single_steps:
            raise ValueError("her.strategy needs train.n_step=1, env.frames=1 and env.history=1")
        return self
