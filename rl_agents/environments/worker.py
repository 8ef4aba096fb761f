"""An environment in a process of its own."""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import signal
import traceback
from functools import cached_property
from multiprocessing.connection import Connection
from typing import Any, Callable

from gymnasium.vector.utils import CloudpickleWrapper

from nnabla_core import RunError, UserError
from nnabla_core.run import STOP_SIGNALS
from rl_agents.environments.instance import Instance, LocalInstance
from rl_agents.environments.spaces import Spaces

_SECONDS_TO_CLOSE = 30


class WorkerError(Exception):
    """An environment raised an error in its own process. The message is that traceback."""


class WorkerInstance(Instance):
    """Passes each call on to a `LocalInstance` in another process."""

    def __init__(self, make: Callable[[], LocalInstance]) -> None:
        context = multiprocessing.get_context("spawn")  # a fork is not safe once XLA has threads
        self._connection, other_end = context.Pipe()
        # Gymnasium's wrapper also carries lambdas, and classes defined in a script or notebook.
        arguments = (CloudpickleWrapper(make), other_end)  # type: ignore[type-var]
        self._process = context.Process(target=_serve, args=arguments, daemon=True)
        self._process.start()
        other_end.close()

    @cached_property
    def spaces(self) -> Spaces:
        """The spaces are the worker's first message, so ask for them before any call."""
        return self._receive()

    def close(self) -> None:
        """Let the worker close its environment and end."""
        self._connection.close()
        self._process.join(_SECONDS_TO_CLOSE)
        self._process.kill()  # only if its environment hangs

    def request(self, function: Callable[..., Any], *arguments: Any) -> Callable[[], Any]:
        """Send a call to the worker. Calling the result waits for its answer."""
        with contextlib.suppress(ConnectionError):  # `_receive` says how the worker ended
            self._connection.send((function, arguments))
        return self._receive

    def _receive(self) -> Any:
        try:
            reply = self._connection.recv()
        except (EOFError, ConnectionError):
            self._process.join(_SECONDS_TO_CLOSE)
            raise RunError(
                f"An environment's process ended with exit code {self._process.exitcode}. With "
                "env.processes=false, it runs in the trainer's own."
            ) from None
        if isinstance(reply, Exception):
            raise reply
        return reply


def _serve(make: Callable[[], LocalInstance], connection: Connection) -> None:
    """Answer calls until the trainer closes its end of the pipe, or dies."""
    _outlive_stop_signals()
    instance = _attempt(make)
    with contextlib.suppress(EOFError, ConnectionError):
        if isinstance(instance, Exception):
            connection.send(instance)
            return
        with contextlib.closing(instance):
            connection.send(instance.spaces)
            while True:
                function, arguments = connection.recv()
                connection.send(_attempt(function, instance, *arguments))


def _attempt(function: Callable[..., Any], *arguments: Any) -> Any:
    """The function's result, or an error for the trainer to raise."""
    try:
        return function(*arguments)
    except UserError as error:
        return UserError(str(error))
    except Exception:  # noqa: BLE001  (the user's code may raise anything)
        return WorkerError(f"An environment failed in its process:\n{traceback.format_exc()}")


def _outlive_stop_signals() -> None:
    """The trainer needs its environments until it has finished the iteration and saved."""
    if hasattr(os, "setpgrp"):
        os.setpgrp()  # signals to the trainer's group now also miss any simulator started here
    for number in STOP_SIGNALS:  # a scheduler may signal each process of a job
        # Not SIG_IGN, which a simulator would inherit, so that `close` could not end it.
        signal.signal(number, lambda *_: None)
