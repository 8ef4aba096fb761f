"""Lower captured programs to JAX and run them. Nothing here imports nnabla."""

import logging

import numpy as np

# Importing JAX draws from NumPy's global generator, which belongs to the user's script.
_STATE = np.random.get_state()
import jax  # noqa: E402, F401

np.random.set_state(_STATE)

# Importing nnabla lowers the root's level, and JAX would then report that it found no TPU.
_JAX_LOGGER = logging.getLogger("jax")
if _JAX_LOGGER.level == logging.NOTSET:
    _JAX_LOGGER.setLevel(logging.WARNING)
