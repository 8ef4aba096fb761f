"""The errors that a command reports in one message, without a traceback."""


class UserError(ValueError):
    """Bad input. The message names the file, key or value, and the remedy."""


class GraphError(UserError):
    """A graph that cannot be run or differentiated correctly."""


class RunError(RuntimeError):
    """A run that started cannot go on. Its finished checkpoints are intact."""


class Interrupted(KeyboardInterrupt):
    """A signal stopped the run, after a checkpoint was written."""

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message)
        self.signal_number = signal_number

    def _render_traceback_(self) -> list[str]:
        """What a notebook shows in place of a traceback."""
        return [str(self)]
