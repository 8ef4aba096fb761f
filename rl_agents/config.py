"""The settings of an agent's training. The defaults are the sac/pendulum preset."""

from __future__ import annotations

from typing import Annotated, Any, ClassVar, Literal, Optional

from pydantic import Field, model_validator

from nnabla_core import Config, Experiment, RunConfig
from nnabla_core.config.models import Count, Fraction, Natural, NonNegative, Positive, Seed

Widths = Annotated[tuple[Count, ...], Field(min_length=1)]


class EnvConfig(Config):
    id: str = "Pendulum-v1"
    """A Gymnasium id. module:Id imports the module first, from the current folder if need be."""
    kwargs: dict[str, Any] = Field(default={})
    """Keyword arguments for the environment, as in env.kwargs.g=9.81."""
    time_limit: Optional[Count] = None
    """Truncate episodes after this many steps; by default the registered limit, if any."""
    count: Annotated[int, Field(ge=1, le=4096)] = 1
    """Copies of the environment. An iteration is one step in each."""
    processes: bool = False
    """Give each copy a process of its own. Worth it only if the environment is slow."""


class ModelConfig(Config):
    hidden: Widths = (256, 256)
    """Widths of the hidden layers."""
    critic_hidden: Optional[Widths] = None
    """Other widths for the critics and the value network."""
    normalise: bool = False
    """Standardise observations by their running mean and variance, and clip them to ±10."""


class TrainConfig(Config):
    batch_size: Count = 256
    """Transitions in each update."""
    actor_rate: Positive = 0.001
    """Adam's learning rate for the actor and the temperature."""
    critic_rate: Positive = 0.001
    """Adam's learning rate for the critics and the value network."""
    gamma: Fraction = 0.99
    """The discount."""
    tau: Annotated[float, Field(gt=0, le=1)] = 0.005
    """How far the target networks move in each of their updates."""
    n_step: Count = 1
    """Rewards summed before a target bootstraps."""
    buffer_size: Count = 1_000_000
    """Transitions that the replay buffer holds, over all copies of the environment."""
    warm_up: Natural = 500
    """Iterations of uniformly random actions, before the first update."""
    updates: Count = 1
    """Updates in each round. A round is one call to the engine."""
    update_every: Count = 1
    """Iterations between rounds of updates."""


class NoiseConfig(Config):
    kind: Literal["auto", "none", "gaussian", "ou"] = "auto"
    """Added to actions in training. auto is gaussian for ddpg and td3, and none for the SACs."""
    sigma: NonNegative = 0.1
    """Scale of the noise, for actions in [-1, 1]."""
    theta: NonNegative = 0.15
    """Ornstein-Uhlenbeck (ou) noise: the pull toward zero."""
    dt: Positive = 0.01
    """Ornstein-Uhlenbeck (ou) noise: the time that one step takes."""

    @model_validator(mode="after")
    def _check_stable(self) -> NoiseConfig:
        if self.theta * self.dt > 1:
            raise ValueError("noise.theta times noise.dt must be at most 1")
        return self


class Td3Config(Config):
    delay: Count = 2
    """Critic updates for each update of the actor and the targets."""
    target_noise: NonNegative = 0.2
    """Standard deviation of the noise on the target action."""
    noise_clip: NonNegative = 0.5
    """That noise is clipped to this magnitude."""


class SacConfig(Config):
    temperature: Positive = 1.0
    """The weight of the entropy: its first value if it is learned."""
    learn_temperature: bool = True
    """Move the temperature so as to hold the entropy at its target."""
    target_entropy: Optional[float] = None
    """By default minus the number of action dimensions."""


class SacVConfig(Config):
    reward_scale: Positive = 5.0
    """Multiplies rewards; the inverse of a temperature."""
    policy_penalty: NonNegative = 0.001
    """Weight of the L2 penalty on the policy's mean and log standard deviation."""


class EpisodesConfig(Config):
    episodes: Count = 10
    """Episodes in an evaluation, played without noise."""
    seed: Seed = 0
    """Episode i is reset with this seed plus i."""
    max_steps: Count = 10_000
    """An evaluation episode that has not ended by this step is stopped."""


class EvalConfig(EpisodesConfig):
    gif: bool = True
    """Film the start of each evaluation's first episode, if the environment can be drawn."""


class AgentConfig(Experiment):
    kind: ClassVar[str] = "agent"
    free_on_resume: ClassVar[tuple[str, ...]] = (*Experiment.free_on_resume, "env.processes")

    algorithm: Literal["sac", "sac_v", "td3", "ddpg"] = "sac"
    """sac_v is SAC with a value network. The sections td3, sac and sac_v apply to one each."""
    run: RunConfig = RunConfig(steps=12_000, log_every=200, eval_every=2000, checkpoint_every=4000)
    env: EnvConfig = EnvConfig()
    model: ModelConfig = ModelConfig()
    train: TrainConfig = TrainConfig()
    noise: NoiseConfig = NoiseConfig()
    td3: Td3Config = Td3Config()
    sac: SacConfig = SacConfig()
    sac_v: SacVConfig = SacVConfig()
    eval: EvalConfig = EvalConfig()

    @model_validator(mode="after")
    def _check_buffer(self) -> AgentConfig:
        if self.train.buffer_size < 2 * self.env.count:
            raise ValueError(f"train.buffer_size must be at least {2 * self.env.count}")
        return self
