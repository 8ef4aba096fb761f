"""Helpers for building nnabla graphs: scopes, assigns and checked gradients."""

from nnabla_core.graph.grad import grads
from nnabla_core.graph.ops import joined, mean_per_example
from nnabla_core.graph.scope import pair

__all__ = [
    "grads",
    "joined",
    "mean_per_example",
    "pair",
]
