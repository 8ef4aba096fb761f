"""The contract of an algorithm, and what an algorithm builds with: `Networks` and a `Learner`."""

from __future__ import annotations

import copy
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Callable, ClassVar, Literal, Optional, TypeVar, Union

import nnabla as nn
import nnabla.functions as F
from pydantic import Field

from nnabla_core import Config, Engine, Scope, Step, UserError, detach, move_toward
from nnabla_core.config import BatchSize, Fraction, Positive, Tunable, Variant, VariantConfig
from nnabla_core.optimizers import OPTIMIZERS, Solver
from rl_agents.encoders import ENCODERS
from rl_agents.environments.spaces import Spaces
from rl_agents.networks import Actor, CategoricalActor, Critics, Widths
from rl_agents.units import RewardUnit

_A = TypeVar("_A", bound=Actor)
_N = TypeVar("_N")

USUAL_ALGORITHMS = {"continuous": "sac", "Discrete": "sac_discrete", "mixed": "sac_mixed"}
"""An algorithm for each kind of actions."""

_LONGEST_HORIZON = 1000


class Algorithm(Variant):
    """An off-policy algorithm: an actor, and the steps of one update.

    The constructor makes only what acts, because `load` calls nothing else. The critics and the
    targets are made in `steps`.
    """

    actor_type: ClassVar[type[Actor]] = Actor

    def __init__(self, config: VariantConfig, networks: Networks) -> None:
        super().__init__(config)
        self.networks = networks
        self.actor = networks.actor(self.actor_type)

    @abstractmethod
    def steps(self, learner: Learner) -> list[Step]:
        """The steps of one update on `learner.batch`, in the order that they run.

        This is called once, to build the graphs.
        """


class ModelConfig(Config):
    """The networks."""

    widths: Widths = (256, 256)
    """Widths of the hidden layers."""
    critic_widths: Optional[Widths] = None
    """Other widths for the critics and the value network."""
    layer_norm: bool = False
    """Give the critics layer norms. tqc_single and sac_mixed always have them, and xqc never."""
    normalise: Union[bool, Literal["auto"]] = "auto"
    """Standardise observations by their running moments. auto does if their units call for it."""
    encoder: VariantConfig = ENCODERS.field("flat")
    """What turns an observation into the features that the actor and the critics share."""


class Networks:
    """Makes an algorithm's networks, sized for the environment and the `model` settings."""

    def __init__(self, engine: Engine, spaces: Spaces, config: ModelConfig) -> None:
        self._engine = engine
        self.spaces = spaces
        self.action_size = spaces.action_size
        self.widths = config.widths
        self.critic_widths = config.critic_widths or config.widths
        self._layer_norm = config.layer_norm
        self.targets: list[tuple[Scope, Scope]] = []
        """(a target network, the network that it follows)"""

        statistics = engine.scope("normaliser")
        # A solver trains one scope, so the encoder lies inside that of the critics.
        self._critic_scope = engine.scope("critic")
        self.encoder = ENCODERS.build(
            config.encoder,
            self._critic_scope / "encoder",
            spaces.parts,
            statistics if config.normalise else None,
        )
        self.feature_size: int = self.encoder.features(self.encoder.inputs(1)).shape[1]

    def scope(self, name: str) -> Scope:
        """A new scope that checkpoints hold, for a network or other state of your own."""
        return self._critic_scope if name == "critic" else self._engine.scope(name)

    def actor(self, actor_type: type[_A], name: str = "actor") -> _A:
        """A new actor of this class."""
        kind = self.spaces.actions.kind
        if kind not in actor_type.action_kinds:
            raise UserError(
                f"The environment's actions are {kind}, which this algorithm does not take. Choose "
                f"one that does, such as algorithm={USUAL_ALGORITHMS[kind]}."
            )
        actions: Any = self.spaces if issubclass(actor_type, CategoricalActor) else self.action_size
        return actor_type(self.scope(name), self.feature_size, self.widths, actions)

    def critics(
        self,
        name: str,
        count: int,
        of_action: bool = True,
        outputs: int = 1,
        layer_norm: bool = False,
    ) -> Critics:
        """`count` new networks Q(s, a), or V(s) if not `of_action`.

        They have layer norms if `layer_norm` or the key model.layer_norm says so.
        """
        layer_norm = layer_norm or self._layer_norm
        input_size = self.feature_size + self.action_size if of_action else self.feature_size
        return Critics(self.scope(name), input_size, self.critic_widths, count, outputs, layer_norm)

    def target_of(self, network: _N) -> _N:
        """A copy of a network, whose weights `Learner.move_targets` moves toward the original's.

        The network may be any object that builds its graph inside its attribute `scope`.
        """
        target: Any = copy.copy(network)
        source = target.scope
        target.scope = self._engine.add(source.clone(f"target_{source.name}"))
        self.targets.append((target.scope, source))
        return target

    def toward_sources(self, rate: float) -> list[nn.Variable]:
        """The assigns that move every target this fraction of the way to its network."""
        return [move_toward(target, source, rate) for target, source in self.targets]


class UpdateConfig(Config):
    """The keys of the section `train` that describe one update."""

    batch_size: BatchSize = 256
    """Transitions in each update."""
    optimizer: VariantConfig = OPTIMIZERS.field("adam")
    """The optimiser of the actor and the critics. A temperature always has Adam."""
    actor_learning_rate: Tunable[Positive] = 0.001
    """The learning rate of the actor and the temperature."""
    critic_learning_rate: Tunable[Positive] = 0.001
    """The learning rate of the critics, the value network and the encoder."""
    learning_rate_fall: Tunable[Fraction] = 0.0
    """Both rates lose this share, in a straight line over run.steps or run.minutes."""
    gamma: Fraction = 0.99
    """The discount."""
    tau: Tunable[Annotated[float, Field(gt=0, le=1)]] = 0.005
    """How far the target networks move in each of their updates."""
    n_step: Annotated[int, Field(ge=1, le=10_000)] = 1
    """Rewards summed before a target bootstraps."""
    normalise_rewards: Union[bool, Literal["auto"]] = "auto"
    """Learn from rewards divided by their typical size. auto does outside 0.01 to 100."""


@dataclass(frozen=True)
class Batch:
    """Transitions from the replay buffer, as variables with a row for each."""

    s: nn.Variable
    """(batch, features), the encoded observation."""
    a: nn.Variable
    """(batch, action size), in [-1, 1]."""
    r: nn.Variable
    """(batch, 1), the discounted sum of n rewards, scaled as train.normalise_rewards says."""
    next_s: nn.Variable
    """(batch, features), the encoded observation n steps later."""
    discount: nn.Variable
    """(batch, 1), γⁿ, or 0 if the episode terminated."""
    inputs: Mapping[str, nn.Variable]
    """The inputs of a Step that uses any of these."""


class Learner:
    """Holds the batch, and turns losses into steps with the `train` settings' rates."""

    def __init__(
        self, networks: Networks, config: UpdateConfig, progress: Callable[[], float] = lambda: 0.0
    ) -> None:
        """`progress` gives the share of the run that is done, by which the rates fall."""
        self._networks = networks
        self._config = config
        self._progress = progress
        self.actor_learning_rate = self._falling(config.actor_learning_rate)
        self.critic_learning_rate = self._falling(config.critic_learning_rate)
        self.horizon = 1 / max(1 - config.gamma**config.n_step, 1 / _LONGEST_HORIZON)
        """What a reward of 1 in every transition is worth."""
        self.first_steps: list[Step] = []
        """The steps that run before the algorithm's own, in each update."""
        self._reward_unit: nn.Variable | float = 1.0
        self.batch = self._new_batch(config.batch_size)

    def critic_step(
        self,
        scope: Scope,
        loss: nn.Variable,
        outputs: Mapping[str, nn.Variable] | None = None,
        assigns: Sequence[nn.Variable] = (),
    ) -> Step:
        """Minimise a loss over this scope at the critics' rate. Log the loss and `outputs`."""
        return self._step(scope, self.critic_learning_rate, loss, outputs or {}, assigns)

    def regression(self, scope: Scope, estimates: Sequence[nn.Variable], y: nn.Variable) -> Step:
        """A critic step that fits each estimate to y, by the sum of their mean squared errors."""
        loss = sum(F.mean((estimate - detach(y)) ** 2) for estimate in estimates)
        return self.critic_step(scope, loss, self.estimate(scope, F.mean(estimates[0])))

    def estimate(self, scope: Scope, value: nn.Variable) -> dict[str, nn.Variable]:
        """An output that logs a critic's mean value, in the units of the environment's rewards."""
        return {f"estimate/{scope.name}": F.mean(F.reshape(value, (1, 1)) * self._reward_unit)}

    def actor_step(
        self,
        scope: Scope,
        loss: nn.Variable,
        outputs: Mapping[str, nn.Variable] | None = None,
        assigns: Sequence[nn.Variable] = (),
        every: int = 1,
    ) -> Step:
        """Minimise a loss over this scope at the actor's rate, in one update of `every`."""
        return self._step(scope, self.actor_learning_rate, loss, outputs or {}, assigns, every)

    def move_targets(self, every: int = 1) -> Step:
        """Move each target toward the network that it follows, by train.tau."""
        return Step("targets", assigns=self._networks.toward_sources(self._config.tau), every=every)

    def _new_batch(self, size: int) -> Batch:
        encoder = self._networks.encoder
        observation = encoder.inputs(size)
        next_observation = encoder.inputs(size)
        inputs = {
            **observation,
            "action": nn.Variable((size, self._networks.action_size)),
            "reward": nn.Variable((size, 1)),
            **{f"next_{name}": variable for name, variable in next_observation.items()},
            "discount": nn.Variable((size, 1)),
        }
        reward = inputs["reward"]
        if self._config.normalise_rewards:
            unit = RewardUnit(self._networks.scope("reward_unit"))
            fit = unit.update(reward, keep_ordinary=self._config.normalise_rewards == "auto")
            self.first_steps.append(Step("reward_unit", {"reward": reward}, assigns=[fit]))
            self._reward_unit = unit()
            reward = reward / unit()
        return Batch(
            s=encoder.features(observation),
            a=inputs["action"],
            r=reward,
            next_s=encoder.features(next_observation),
            discount=inputs["discount"],
            inputs=inputs,
        )

    def _falling(self, first: float) -> Callable[[int], float]:
        return lambda _: first * (1 - self._config.learning_rate_fall * self._progress())

    def _step(
        self,
        scope: Scope,
        rate: Callable[[int], float],
        loss: nn.Variable,
        outputs: Mapping[str, nn.Variable],
        assigns: Sequence[nn.Variable] = (),
        every: int = 1,
    ) -> Step:
        solver = Solver(scope, rate, optimizer=self._config.optimizer)
        outputs = {f"{scope.name}_loss": loss, **outputs}
        return Step(scope.name, self.batch.inputs, outputs, loss, solver, assigns, every)
