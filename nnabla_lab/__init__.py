"""The `nnabla-lab` command: one front for the four packages, and tools that work on any run."""

import nnabla_core  # noqa: F401  (first, because it imports nnabla quietly)
