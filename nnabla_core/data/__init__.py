"""Images, labels and batches, and the random streams that choose them."""

from nnabla_core.data.batches import Rows, map_batches, mirrored, padded
from nnabla_core.data.config import Fit, Size
from nnabla_core.data.images import open_data, open_held_out, read_picture
from nnabla_core.data.labels import class_positions, is_conditional
from nnabla_core.data.pairing import open_paired
from nnabla_core.data.row_cache import cached_rows, model_stamp
from nnabla_core.graph.seeds import derived_seed, random_stream
from nnabla_core.io.pictures import has_picture_suffix

__all__ = [
    "Fit",
    "Rows",
    "Size",
    "cached_rows",
    "class_positions",
    "derived_seed",
    "has_picture_suffix",
    "is_conditional",
    "map_batches",
    "mirrored",
    "model_stamp",
    "open_data",
    "open_held_out",
    "open_paired",
    "padded",
    "random_stream",
    "read_picture",
]
