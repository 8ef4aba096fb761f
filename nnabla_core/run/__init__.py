"""The training loop, and access to what it writes in a run's folder."""

from nnabla_core.run.averaging import EmaConfig, WeightAverage
from nnabla_core.run.checkpoint import checkpoint_path, newest_whole, under
from nnabla_core.run.folder import begun_run, folder_of
from nnabla_core.run.history import last_record
from nnabla_core.run.inference import Inference, row_batches
from nnabla_core.run.report import publish_tables

__all__ = [
    "EmaConfig",
    "Inference",
    "WeightAverage",
    "begun_run",
    "checkpoint_path",
    "folder_of",
    "last_record",
    "newest_whole",
    "publish_tables",
    "row_batches",
    "under",
]
