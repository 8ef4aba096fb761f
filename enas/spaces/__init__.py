"""Search spaces: the contract, and a file for each."""

from enas.spaces.macro import MacroSpace
from enas.spaces.micro import MicroSpace
from enas.spaces.space import Space
from nnabla_core.config import Registry

SPACES: Registry[Space] = Registry("space", Space, {"macro": MacroSpace, "micro": MicroSpace})
"""The built-in spaces: each class, by its short name."""
