"""The training loop, and access to what it writes in a run's folder."""

from nnabla_core.config.loading import Overrides
from nnabla_core.io.memory import memory_limit
from nnabla_core.run.automatic import Choices
from nnabla_core.run.averaging import EmaConfig, WeightAverage
from nnabla_core.run.checkpoint import checkpoint_path, newest_whole
from nnabla_core.run.comparison import write_comparison
from nnabla_core.run.folder import begun_run, folder_of
from nnabla_core.run.history import last_record, read_records
from nnabla_core.run.inference import Inference, row_batches
from nnabla_core.run.plan import Plan
from nnabla_core.run.report import publish_tables
from nnabla_core.run.saved_arrays import sliceable, under
from nnabla_core.run.signals import STOP_SIGNALS
from nnabla_core.run.trained import ConfigSource, train_model

__all__ = [
    "STOP_SIGNALS",
    "Choices",
    "ConfigSource",
    "EmaConfig",
    "Inference",
    "Overrides",
    "Plan",
    "WeightAverage",
    "begun_run",
    "checkpoint_path",
    "folder_of",
    "last_record",
    "memory_limit",
    "newest_whole",
    "publish_tables",
    "read_records",
    "row_batches",
    "sliceable",
    "train_model",
    "under",
    "write_comparison",
]
