"""CPU kernels, written in Python and compiled by Numba. XLA calls them from its programs.

From the bottom up: `vectors` and `native` are the language, `calls` is the bridge to XLA, and
`product` is the one inner loop. `convolutions`, `depthwise`, `matrices`, `maxima`, `channelwise`,
`rows` and `updates` take and give float32 arrays, and know nothing of differentiation or devices.
"""

from nnabla_core.engine.xla.kernels import (
    calls,
    channelwise,
    convolutions,
    cpu,
    depthwise,
    matrices,
    maxima,
    rows,
    updates,
)

__all__ = [
    "calls",
    "channelwise",
    "convolutions",
    "cpu",
    "depthwise",
    "matrices",
    "maxima",
    "rows",
    "updates",
]
