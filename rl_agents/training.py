"""The task that trains an agent: act, store, and learn from the replay buffer."""

from __future__ import annotations

from collections.abc import Mapping
from statistics import fmean
from typing import Any

import numpy as np

from nnabla_core import Checkpoint, Engine, Evaluation, Step, Task, UserError
from nnabla_core.data import random_stream
from nnabla_core.io import say, warn
from nnabla_core.run import Plan, under
from rl_agents.algorithms import ALGORITHMS
from rl_agents.algorithms.learner import Learner
from rl_agents.algorithms.networks import Networks
from rl_agents.config import AgentConfig
from rl_agents.environments.making import EnvMaker, GivenEnv
from rl_agents.environments.pool import Environments
from rl_agents.evaluator import Evaluator
from rl_agents.experience.buffer import ReplayBuffer
from rl_agents.experience.collector import Collector
from rl_agents.experience.demonstrations import fingerprint, read_demonstrations
from rl_agents.experience.hindsight import Hindsight
from rl_agents.experience.statistics import RecentEpisodes
from rl_agents.hooks import HookCaller
from rl_agents.model import Policy
from rl_agents.noise import NOISES
from rl_agents.updates import Source, Updates

_MOST_OBSERVED_DEMONSTRATIONS = 10_000
_LONG_EPISODE = 10_000


def open_environments(config: AgentConfig, given: GivenEnv | None = None) -> Environments:
    """The instances of the environment that these settings ask for."""
    return Environments(EnvMaker(config.env, given), config.run.seed, config.eval.instance)


class AgentTask(Task):
    """An iteration is one step in each copy of the environment, and any updates that are due."""

    def __init__(
        self,
        environments: Environments,
        config: AgentConfig,
        engine: Engine,
        hook: HookCaller | None = None,
    ) -> None:
        self.environments = environments
        self.config = config
        self.engine = engine
        engine.detach_variables()
        self.spaces = environments.spaces
        self._hook = hook or HookCaller(None)
        self.plan = Plan(config.run)
        self._progress = 0.0
        self._prepare_experience()
        self._prepare_agent()
        self._evaluator = Evaluator(self.policy, environments, config.eval)
        self._postponed: list[int] = []
        """In real time, the iterations whose updates wait for the end of the episode."""
        self._reached_return: float | None = None
        self._earlier_noise = self.noise.state
        self._has_stored = False

    def start(self, source: Checkpoint | None) -> None:
        """Begin with each target network equal to its source."""
        super().start(source)
        for target, network in self.networks.targets:
            self.engine.write(self.engine.read(network), target)
        if self.demonstrations is not None:
            self._observe(self.demonstrations)

    def advance(self, iteration: int) -> Mapping[str, Any]:
        """Run one iteration, then the user's hook."""
        self._earlier_noise = self.noise.state.copy()
        self._has_stored = False
        self._progress = self.plan.progress(iteration)
        self._hook.raise_any_error()
        if not self.config.demonstrations.offline:
            metrics = self._interact(iteration)
        elif self.updates.is_due(iteration):
            metrics = self.updates.run(iteration, self.updates.sample(self._random(iteration)))
        else:
            metrics = {}
        return self._hook.call(iteration + 1, metrics, self.policy)

    def roll_back(self) -> bool:
        """Undo an iteration that failed before its transitions were stored.

        In real time nothing repeats exactly, so the transitions are worth keeping even after that.
        """
        self.noise.state = self._earlier_noise
        return (self.config.env.real_time or not self._has_stored) and self.engine.roll_back()

    def evaluate(self, step: int) -> Evaluation:
        """Play the policy without noise, unless there is no instance for that."""
        env = self.environments.evaluation
        if env is None:
            return Evaluation()
        if self.environments.evaluates_in_training:
            self.collector.lend(0)
        evaluation = self._evaluator.evaluate(env)
        if evaluation.merit is not None:
            self._note_return(evaluation.merit)
        return evaluation

    def is_finished(self) -> bool:
        """Whether the hook has asked to stop, or train.stop_at_return has been reached."""
        return self._hook.wants_stop or self._reached_return is not None

    def can_pause(self) -> bool:
        """A real machine must not be kept waiting in the middle of an episode."""
        return not self.config.env.real_time or self.collector.is_between_episodes()

    def status(self) -> str:
        """The rolling means of the training's episodes."""
        return self.recent.status()

    def facts(self) -> dict[str, Any]:
        """The spaces, which `load` needs, and the demonstrations' fingerprint."""
        return {**self.spaces.facts(), "demonstrations.path": self._fingerprint}

    def save(self) -> dict[str, np.ndarray]:
        """The replay buffer, the open and the recent episodes, and the noise."""
        saved = {
            **{f"replay/{name}": array for name, array in self.buffer.save().items()},
            **{f"collector/{name}": array for name, array in self.collector.save().items()},
            "noise": self.noise.state,
            "recent_episodes": self.recent.save(),
            "postponed_updates": np.array(self._postponed, np.int64),
        }
        if self._reached_return is not None:
            saved["reached_return"] = np.array(self._reached_return)
        return saved

    def restore(self, saved: Mapping[str, np.ndarray]) -> None:
        """Take back what `save` gave."""
        self.buffer.restore(under("replay/", saved))
        self.collector.restore(under("collector/", saved))
        self.noise.state = saved["noise"].copy()
        if "recent_episodes" in saved:  # older checkpoints have neither
            self.recent.restore(saved["recent_episodes"])
            self._postponed = saved["postponed_updates"].tolist()
        if "reached_return" in saved:
            self._note_return(float(saved["reached_return"]))

    def _prepare_experience(self) -> None:
        config = self.config
        env = config.env
        self.buffer = ReplayBuffer(config.train.buffer_size, self.spaces, env.count, env.frames)
        self.collector = Collector(
            self.environments.copies,
            self.buffer,
            config.run.seed,
            patience=config.run.max_skipped,
            may_replay=not env.real_time,
        )
        self.recent = RecentEpisodes(config.watch.episodes, config.watch.info)
        path = config.demonstrations.path
        self.demonstrations = None
        self._fingerprint = "no demonstrations"
        if path is not None:
            self.demonstrations = read_demonstrations(path, self.spaces, env.frames)
            self._fingerprint = fingerprint(self.demonstrations)

    def _prepare_agent(self) -> None:
        config = self.config
        self.networks = Networks(self.engine, self.spaces, config.model)
        algorithm = ALGORITHMS.build(config.algorithm, self.networks)
        actor = algorithm.actor
        if actor.is_discrete != self.spaces.actions.is_discrete:
            kind = "continuous" if actor.is_discrete else "Discrete"
            remedy = "sac" if actor.is_discrete else "sac_discrete"
            raise UserError(
                f"The environment's actions are {kind}, which algorithm={config.algorithm} does "
                f"not take. Choose one that does, such as algorithm={remedy}."
            )
        noise = NOISES.resolved(config.noise, "none" if actor.is_stochastic else "gaussian")
        self.noise = NOISES.build(noise, (config.env.count, self.spaces.action_size))

        encoder = self.networks.encoder
        steps = algorithm.steps(Learner(self.networks, config.train, lambda: self._progress))
        first = 0 if config.demonstrations.offline else config.train.random_steps
        self.updates = Updates(self.engine, steps, self._sources(), encoder, config.train, first)
        seen = encoder.inputs(config.env.count)
        outputs = {"action": actor.explore(encoder(seen))}
        explore = Step("explore", seen, outputs, assigns=encoder.observe(seen))
        self._explore = self.engine.compile(explore)
        self.policy = Policy(self.engine, actor, encoder, self.spaces, config)

    def _sources(self) -> list[Source]:
        config = self.config

        def source(buffer: ReplayBuffer, rows: int) -> Source:
            if config.her.strategy == "none":
                return Source(buffer, rows, None)
            env = self.environments.copies[0]
            return Source(buffer, rows, Hindsight(config.her, buffer, env, config.train.gamma))

        size = config.train.batch_size
        if self.demonstrations is None:
            return [source(self.buffer, size)]
        share = 1 if config.demonstrations.offline else config.demonstrations.share
        recorded = round(share * size)
        return [source(self.buffer, size - recorded), source(self.demonstrations, recorded)]

    def _observe(self, demonstrations: ReplayBuffer) -> None:
        """Show the normaliser an even sample of the demonstrations."""
        encoder = self.networks.encoder
        count = min(len(demonstrations), _MOST_OBSERVED_DEMONSTRATIONS)
        inputs = encoder.inputs(count)
        assigns = encoder.observe(inputs)
        if assigns:
            rows = np.arange(count) * len(demonstrations) // count
            seen = demonstrations.observation(rows, encoder.vector_parts)
            arrays = {p.name: p.for_network(seen[p.name]) for p in encoder.vector_parts}
            step = Step("observe", {name: inputs[name] for name in arrays}, assigns=assigns)
            self.engine.compile(step)(**arrays)

    def _random(self, iteration: int) -> np.random.Generator:
        return random_stream(self.config.run.seed, "agent", iteration)

    def _interact(self, iteration: int) -> dict[str, Any]:
        """Choose actions, start a round of updates, and step the environments meanwhile."""
        random = self._random(iteration)
        is_due = self.updates.is_due(iteration)
        learns_now = is_due and not self.config.env.real_time

        self.noise.restart(self.collector.prepare())
        # All that the host can do comes before `_explore`, which waits for the previous update.
        batches = self.updates.sample(random) if learns_now else {}
        observations = self.spaces.for_network(self.collector.observations())
        proposed = self._explore(iteration, **observations)["action"]
        losses = self.updates.run(iteration, batches) if learns_now else {}

        if iteration < self.config.train.random_steps:
            actions = random.uniform(-1, 1, proposed.shape)
        else:
            actions = np.asarray(proposed) + self.noise.draw(random)
        metrics = self._act(self.spaces.actions.legal(actions))

        if is_due and not learns_now:
            self._postponed.append(iteration)
        return {**losses, **self._catch_up(), **metrics}

    def _act(self, actions: np.ndarray) -> dict[str, float]:
        """Step the environments, and return the metrics of their episodes."""
        over, whole = self.collector.step(actions)
        self._has_stored = True
        self.noise.restart(over)
        metrics = self.collector.metrics()
        for episode in whole:
            self.recent.add(episode)
        if whole:
            metrics["return/training"] = fmean(episode.total_reward for episode in whole)
            if self.environments.evaluation is None and self.recent.is_full:
                self._note_return(self.recent.metrics["return/rolling"])
        return {**metrics, **self.recent.metrics}

    def _catch_up(self) -> dict[str, Any]:
        """Between episodes, run the updates that were postponed."""
        if not (self._postponed and self.can_pause()):
            if len(self._postponed) == _LONG_EPISODE:
                warn("Nothing is learned or saved until this episode ends. Set env.time_limit.")
            return {}
        losses = {}
        for iteration in self._postponed:
            random = random_stream(self.config.run.seed, "postponed update", iteration)
            losses.update(self.updates.run(iteration, self.updates.sample(random)))
        self.engine.wait()  # or the next episode's first action would wait instead
        self._postponed = []
        return losses

    def _note_return(self, mean_return: float) -> None:
        goal = self.config.train.stop_at_return
        if goal is not None and mean_return >= goal:
            self._reached_return = mean_return
            say(f"The return {mean_return:.4g} reaches train.stop_at_return={goal:g}.")
