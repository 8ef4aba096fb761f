"""The task that trains an agent: act, store, and learn from the replay buffer."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from statistics import fmean
from typing import Any

import numpy as np

from nnabla_core import Checkpoint, Engine, Evaluation, Task, UserError
from nnabla_core.data import derived_seed, random_stream
from nnabla_core.io import say, warn
from nnabla_core.run import Plan, begun_run, source_run, under
from rl_agents.agent import Agent
from rl_agents.config import AgentConfig
from rl_agents.controllers import Controller
from rl_agents.environments.instance import LocalInstance
from rl_agents.environments.making import EnvMaker, GivenEnv
from rl_agents.environments.pool import Environments
from rl_agents.environments.spaces import MASK, Spaces
from rl_agents.episodes import transitions
from rl_agents.evaluation import TrainingEvaluator
from rl_agents.experience.collector import Collector
from rl_agents.experience.replay import Replay
from rl_agents.experience.statistics import RecentEpisodes
from rl_agents.experience.vector_collector import VectorCollector
from rl_agents.hooks import HookCaller
from rl_agents.noise import NOISES

_LONG_EPISODE = 10_000


def open_environments(config: AgentConfig, given: GivenEnv | None = None) -> Environments:
    """The instances of the environment, read as the weights that the run starts from expect."""
    begun = begun_run(config)
    weights = begun or source_run(config)
    trained = None if weights is None else Spaces.from_facts(weights.facts)
    maker = EnvMaker(config.env, given, trained, may_differ=begun is None)
    return Environments(maker, config.run.seed, config.eval.instance, begun is not None)


def _collector(
    config: AgentConfig, environments: Environments, replay: Replay
) -> Collector | VectorCollector:
    run = config.run
    first = environments.copies[0]
    if environments.vector is None:
        return Collector(
            environments.copies,
            replay.buffer,
            run.seed,
            patience=run.max_skipped,
            may_replay=not config.env.real_time,
            keeps_info=replay.hindsight is not None,
        )
    assert isinstance(first, LocalInstance)
    limit = config.env.time_limit
    return VectorCollector(
        first, environments.vector, replay.buffer, run.seed, run.max_skipped, limit
    )


class AgentTask(Task):
    """An iteration is one step in each copy of the environment, and any updates that are due.

    A round is train.updates updates, and is due every train.update_every iterations.
    """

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
        self.plan = Plan(config.run)
        self._progress = 0.0
        self.replay = Replay(config, environments)
        self.collector = _collector(config, environments, self.replay)
        self.recent = RecentEpisodes(config.watch.episodes, config.watch.info)
        self.agent = Agent(engine, self.spaces, config, lambda: self._progress)
        usual_noise = "none" if self.agent.actor.is_stochastic else "gaussian"
        noise = NOISES.resolved(config.noise, usual_noise)
        self.noise = NOISES.build(noise, (config.env.count, self.spaces.action_size))
        self._evaluator = TrainingEvaluator(self.agent.policy, environments, config)
        self._hook = hook or HookCaller(None)

        self._first_round = 0 if config.demonstrations.offline else config.train.random_steps
        self._is_calibrated = False
        self._postponed: list[int] = []
        """In real time, the iterations whose updates wait for the end of the episode."""
        self._reached_return: float | None = None
        self._earlier_noise = self.noise.state
        self._has_stored = False

    def start(self, source: Checkpoint | None) -> None:
        """Prepare a new run, perhaps with the weights of run.init_from."""
        controller = self.config.demonstrations.controller
        if controller is not None:
            self._record(Controller(controller, "demonstrations.controller"))
        self.replay.check_demonstrations()
        self.agent.start(source)
        if source is not None and self._first_round:
            say(f"The loaded policy acts at once. Updates begin at step {self._first_round:,}.")

    def advance(self, iteration: int) -> Mapping[str, Any]:
        """Run one iteration, then the user's hook."""
        self._earlier_noise = self.noise.state.copy()
        self._has_stored = False
        self._progress = self.plan.progress(iteration)
        self._hook.raise_any_error()
        random = random_stream(self.config.run.seed, "agent", iteration)
        is_due = self._is_round_due(iteration)
        if is_due and not self._is_calibrated:
            self.agent.calibrate(self.replay.survey())
            self._is_calibrated = True

        if not self.config.demonstrations.offline:
            metrics = self._interact(iteration, is_due, random)
        else:
            metrics = self._update(iteration, self._batches(random)) if is_due else {}
        return self._hook.call(iteration + 1, metrics, self.agent.policy)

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
        evaluation = self._evaluator.evaluate(env, self.replay.largest_value())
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
        return {**self.spaces.facts(), "demonstrations.path": self.replay.fingerprint}

    def save(self) -> dict[str, np.ndarray]:
        """The replay buffer, the open and the recent episodes, and the noise."""
        saved = {
            **self.replay.save(),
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
        self.agent.read_origins()
        self.replay.restore(saved)
        self.collector.restore(under("collector/", saved))
        self.noise.state = saved["noise"].copy()
        self.recent.restore(saved["recent_episodes"])
        self._postponed = saved["postponed_updates"].tolist()
        if "reached_return" in saved:
            self._note_return(float(saved["reached_return"]))

    def _record(self, controller: Controller) -> None:
        """Fill the demonstrations with the controller's episodes."""
        buffer = self.replay.demonstrations
        assert buffer is not None
        env = self.environments.evaluation or self.environments.copies[0]
        keep_info = self.replay.hindsight is not None
        say(f"Recording {buffer.capacity:,} steps of the controller.")
        while len(buffer) < buffer.capacity:
            before = len(buffer)
            seed = derived_seed(self.config.run.seed, "demonstration", before)
            steps = transitions(controller, env, env.reset(seed), keep_info)
            for seen, action, step in itertools.islice(steps, buffer.capacity - before):
                buffer.add(
                    0, seen, action, step.reward, step.observation, step.terminated, step.info
                )
            buffer.end_episode(0)
            if len(buffer) == before:
                raise UserError(f"The episode of seed {seed} began with NaN or infinity.")

    def _is_round_due(self, iteration: int) -> bool:
        since = iteration - self._first_round
        is_time = since >= 0 and since % self.config.train.update_every == 0
        return is_time and self.replay.can_sample()

    def _batches(self, random: np.random.Generator) -> dict[str, np.ndarray]:
        return self.agent.batches(self.replay.sample(random), random)

    def _update(self, iteration: int, batches: dict[str, np.ndarray]) -> dict[str, Any]:
        """Start this iteration's round of updates, and return its losses."""
        rounds = (iteration - self._first_round) // self.config.train.update_every
        return self.agent.update(rounds * self.config.train.updates, **batches)

    def _interact(
        self, iteration: int, is_due: bool, random: np.random.Generator
    ) -> dict[str, Any]:
        """Choose actions, start a round of updates, and step the environments meanwhile."""
        learns_now = is_due and not self.config.env.real_time
        self.noise.restart(self.collector.prepare())
        # All that the host can do comes before `explore`, which waits for the previous update.
        batches = self._batches(random) if learns_now else {}
        observations = self.collector.observations()
        proposed = self.agent.explore(iteration, self.replay.as_replayed(observations))
        losses = self._update(iteration, batches) if learns_now else {}

        if iteration < self.config.train.random_steps and self.config.run.init_from is None:
            actions = random.uniform(-1, 1, (self.config.env.count, self.spaces.action_size))
        else:
            actions = np.asarray(proposed)[: self.config.env.count] + self.noise.draw(random)
        metrics = self._act(self.spaces.legal(actions, observations.get(MASK)))

        if is_due and not learns_now:
            self._postponed.append(iteration)
        return {**losses, **self._catch_up(), **metrics}

    def _act(self, actions: np.ndarray) -> dict[str, float]:
        """Step the environments, and return the metrics of their episodes."""
        ended_copies, episodes = self.collector.step(actions)
        self._has_stored = True
        self.noise.restart(ended_copies)
        metrics = self.collector.counts.metrics()
        if episodes:
            self.recent.add(*episodes)
            metrics["return/training"] = fmean(episode.total_reward for episode in episodes)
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
            losses.update(self._update(iteration, self._batches(random)))
        self.engine.wait()  # or the next episode's first action would wait instead
        self._postponed = []
        return losses

    def _note_return(self, mean_return: float) -> None:
        goal = self.config.train.stop_at_return
        if goal is not None and mean_return >= goal:
            self._reached_return = mean_return
            say(f"The return {mean_return:.4g} reaches train.stop_at_return={goal:g}.")
