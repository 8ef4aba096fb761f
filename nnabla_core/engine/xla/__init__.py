"""Lower captured programs to JAX and run them. Nothing here imports nnabla."""

import logging

# Importing nnabla lowers the root's level, and JAX would then report that it found no TPU.
_JAX_LOGGER = logging.getLogger("jax")
if _JAX_LOGGER.level == logging.NOTSET:
    _JAX_LOGGER.setLevel(logging.WARNING)
