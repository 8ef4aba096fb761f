"""The training loop, and access to what it writes in a run's folder."""

from nnabla_core.config import Overrides
from nnabla_core.io.memory import memory_limit
from nnabla_core.run.automatic import Choices, PictureBudget, with_choices
from nnabla_core.run.averaging import EmaConfig, WeightAverage, with_given_half_life
from nnabla_core.run.charts import plot_traces
from nnabla_core.run.checkpoint import (
    checkpoint_files,
    checkpoint_path,
    newest_whole,
    sliceable,
    under,
)
from nnabla_core.run.folder import begun_run, folder_of
from nnabla_core.run.history import last_record, read_records
from nnabla_core.run.inference import Inference, row_batches
from nnabla_core.run.pages.comparison import write_comparison
from nnabla_core.run.plan import Plan
from nnabla_core.run.report import publish_tables
from nnabla_core.run.resuming import refitted_state
from nnabla_core.run.signals import STOP_SIGNALS
from nnabla_core.run.trained import ConfigSource, train_model
from nnabla_core.run.transfer import NamedAxis, source_run, transfer_weights, with_inherited

__all__ = [
    "STOP_SIGNALS",
    "Choices",
    "ConfigSource",
    "EmaConfig",
    "Inference",
    "NamedAxis",
    "Overrides",
    "PictureBudget",
    "Plan",
    "WeightAverage",
    "begun_run",
    "checkpoint_files",
    "checkpoint_path",
    "folder_of",
    "last_record",
    "memory_limit",
    "newest_whole",
    "plot_traces",
    "publish_tables",
    "read_records",
    "refitted_state",
    "row_batches",
    "sliceable",
    "source_run",
    "train_model",
    "transfer_weights",
    "under",
    "with_choices",
    "with_given_half_life",
    "with_inherited",
    "write_comparison",
]
