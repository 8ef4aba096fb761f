"""The instances that one training run uses: its copies, and the one that it evaluates in."""

from __future__ import annotations

import time
from contextlib import ExitStack
from functools import partial

from nnabla_core import UserError
from nnabla_core.data import derived_seed
from nnabla_core.io import say
from rl_agents.environments.instance import Instance, LocalInstance
from rl_agents.environments.making import EnvMaker
from rl_agents.environments.vector import Copies, OneCopy
from rl_agents.environments.worker import WorkerInstance

_QUICK_STEP = 0.001  # seconds; about as long as an update of narrow networks
_QUICK_MAKING = 1.0  # seconds
_TIMED_STEPS = 5


class Environments:
    """Opens the training copies and the evaluation's instance. `close` closes them all."""

    def __init__(self, maker: EnvMaker, seed: int, eval_instance: str, has_begun: bool) -> None:
        """`eval_instance` is the setting eval.instance. A run that `has_begun` keeps its spaces."""
        self.maker = maker
        self.seed = seed
        self.vector: Copies | None = None
        """All the copies, if the environment is a VectorEnv. `copies` then has only its first."""
        self._opened = ExitStack()
        try:
            self.copies = self._open_copies()
            first = self.copies[0]
            self.spaces = maker.trained if has_begun and maker.trained else first.spaces
            if not has_begun:
                first.call(LocalInstance.check_wrappers)
            self.evaluation = self._open_evaluation(eval_instance)
        except BaseException:
            self.close()
            raise

    @property
    def evaluates_in_training(self) -> bool:
        """Whether an evaluation takes over the first copy, and so interrupts its episode."""
        return self.evaluation is self.copies[0]

    def close(self) -> None:
        """Close every instance."""
        self._opened.close()

    def suits_copies(self, count: int) -> bool:
        """Whether the environment is quick, and `count` instances are seen to be independent."""
        config = self.maker.config
        if self.maker.has_one_instance or config.real_time or self.evaluates_in_training:
            return False
        first = self.copies[0]
        if config.processes or _step_seconds(self.evaluation or first) > _QUICK_STEP:
            return False
        others = []
        for _ in range(count - 1):
            began = time.perf_counter()
            try:
                others.append(LocalInstance(self.maker, self.seed))
            except Exception:  # noqa: BLE001  (each simulator refuses in its own way)
                return False
            self._opened.callback(others[-1].close)
            if time.perf_counter() - began > _QUICK_MAKING:
                return False
        return _second_step(others[0]) == _second_step(others[0], disturber=others[-1])

    def _open_copies(self) -> list[Instance]:
        config = self.maker.config
        copies: list[Instance] = []
        try:
            for index in range(config.count):
                seed = derived_seed(self.seed, "copy", index)
                make = partial(LocalInstance, self.maker, seed, config.count)
                copies.append(WorkerInstance(make) if config.processes else make())
                self._opened.callback(copies[-1].close)
                first = copies[0]
                if isinstance(first, LocalInstance) and isinstance(first.env.unwrapped, OneCopy):
                    self.vector = first.env.unwrapped.copies
                    break
        except Exception as error:
            if not copies:
                raise
            raise self._too_many_copies(f"a second one cannot be made ({error})") from error
        if self.vector is not None and config.count not in (1, self.vector.count):
            raise UserError(
                f"env.count is {config.count}, but the VectorEnv has {self.vector.count} copies."
            )
        # Workers start together, and this waits for each.
        if any(copy.spaces.layouts != copies[0].spaces.layouts for copy in copies):
            raise self._too_many_copies("its instances have different spaces")
        return copies

    def _open_evaluation(self, eval_instance: str) -> Instance | None:
        first, *others = self.copies
        in_training = None if eval_instance == "none" else first
        if self.maker.config.real_time:  # a machine is never moved just to check it
            return in_training
        problem = None
        if self.maker.has_one_instance:
            first.call(LocalInstance.check_api)
            problem = "it is one object"
        elif eval_instance in ("training", "none"):
            first.call(LocalInstance.check_api)
        else:
            separate, problem = self._open_separate()
            if problem is None:
                return separate
        if others and _share_a_simulator(others[0], first):
            raise self._too_many_copies("its instances share one simulator")
        if eval_instance == "separate":
            raise UserError(f"{self.maker.name}: {problem}. Set eval.instance=training.")
        if eval_instance == "auto":
            say(f"Evaluating in the training's own instance (eval.instance=training): {problem}.")
        return in_training

    def _open_separate(self) -> tuple[Instance, str | None]:
        """(an instance to evaluate in; why that cannot be a separate instance, or None)."""
        first = self.copies[0]
        try:
            separate = LocalInstance(self.maker, evaluation_seed(self.seed))
        except Exception as error:  # noqa: BLE001  (each simulator refuses in its own way)
            first.call(LocalInstance.check_api)
            return first, f"a second instance cannot be made ({type(error).__name__}: {error})"
        # It stays open even if it is not used: closing it might stop a shared simulator.
        self._opened.callback(separate.close)
        separate.check_api()
        if _share_a_simulator(separate, first):
            return first, "two instances share one simulator"
        return separate, None

    def _too_many_copies(self, reason: str) -> UserError:
        config = self.maker.config
        remedy = "Set env.count=1" if config.processes else "Set env.processes=true or env.count=1"
        return UserError(f"Cannot run env.count={config.count} copies: {reason}. {remedy}.")


def evaluation_seed(run_seed: int) -> int:
    """The seed under which an instance for evaluation is made: that of the first copy."""
    return derived_seed(run_seed, "copy", 0)


def _share_a_simulator(watched: Instance, other: Instance) -> bool:
    """Whether using `other` changes what `watched` does.

    This cannot be told for an environment that does not repeat under a seed.
    """
    alone = _second_step(watched)
    return _second_step(watched, disturber=other) != alone and _second_step(watched) == alone


def _second_step(env: Instance, disturber: Instance | None = None) -> bytes:
    """What a seeded episode shows after two steps, between which any disturber is reset."""
    push = partial(env.call, LocalInstance.try_step, 0.5)  # zero might leave a system at rest
    env.reset(seed=0)
    if push().ended:
        env.reset(seed=0)
    if disturber is not None:
        disturber.reset(seed=1)
    return b"".join(array.tobytes() for array in push().observation.values())


def _step_seconds(env: Instance) -> float:
    """The shortest of a few steps, since a busy machine may delay any one."""
    wrappers = env.call(LocalInstance.wrapper_state)
    env.reset(seed=0)
    seconds = []
    for _ in range(_TIMED_STEPS):
        began = time.perf_counter()
        outcome = env.call(LocalInstance.try_step, 0)
        seconds.append(time.perf_counter() - began)
        if outcome.ended:
            break
    env.call(LocalInstance.restore_wrappers, wrappers)
    return min(seconds)
