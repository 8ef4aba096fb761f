"""Scopes, steps and engines for nnabla graphs, and the loop, config and data around them."""

from importlib.util import find_spec

from nnabla_core.errors import GraphError, RunError, UserError

if find_spec("nnabla") is not None:  # without it, there is only SavedProgram
    from nnabla_core import _quiet_nnabla, io  # noqa: F401  (first, and in this order)

    # isort: split

    from nnabla_core.cli import Command, run_command, run_commands
    from nnabla_core.config import Config
    from nnabla_core.config.experiment import Experiment, RunConfig
    from nnabla_core.data.batches import Prefetcher, batch_indices
    from nnabla_core.data.config import DataConfig
    from nnabla_core.data.images import ImageSet, open_images
    from nnabla_core.engine.acceleration.entry import accelerate
    from nnabla_core.engine.engine import Engine, compile_graph
    from nnabla_core.engine.user_rules import xla_rule
    from nnabla_core.export.nnp import load_nnp, save_nnp
    from nnabla_core.graph.grad import grad, jvp
    from nnabla_core.graph.ops import aligned, constant, detach, sum_per_example, watch
    from nnabla_core.graph.scope import Scope, assign_all, move_toward
    from nnabla_core.graph.step import Step
    from nnabla_core.optimizers.schedules import cosine_decay, ema_rate, warm_up
    from nnabla_core.optimizers.solver import Adam, Momentum
    from nnabla_core.run.checkpoint import Checkpoint, open_checkpoint
    from nnabla_core.run.fit import fit
    from nnabla_core.run.results import Table
    from nnabla_core.run.resuming import load_config
    from nnabla_core.run.task import Evaluation, Task
    from nnabla_core.run.trained import Run, Trained

from nnabla_core.engine.saved import SavedProgram

__all__ = [
    "Adam",
    "Checkpoint",
    "Command",
    "Config",
    "DataConfig",
    "Engine",
    "Evaluation",
    "Experiment",
    "GraphError",
    "ImageSet",
    "Momentum",
    "Prefetcher",
    "Run",
    "RunConfig",
    "RunError",
    "SavedProgram",
    "Scope",
    "Step",
    "Table",
    "Task",
    "Trained",
    "UserError",
    "accelerate",
    "aligned",
    "assign_all",
    "batch_indices",
    "compile_graph",
    "constant",
    "cosine_decay",
    "detach",
    "ema_rate",
    "fit",
    "grad",
    "jvp",
    "load_config",
    "load_nnp",
    "move_toward",
    "open_checkpoint",
    "open_images",
    "run_command",
    "run_commands",
    "save_nnp",
    "sum_per_example",
    "warm_up",
    "watch",
    "xla_rule",
]
