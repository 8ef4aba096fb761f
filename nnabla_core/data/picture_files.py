"""Former home of `is_picture`."""

from nnabla_core.data.decoding import has_picture_suffix as is_picture  # noqa: F401
