"""The way back from a Variable that `accelerate` returned to the one that it was given."""

from __future__ import annotations

from typing import Any
from weakref import WeakValueDictionary

import nnabla as nn

RESULT_FUNCTIONS: WeakValueDictionary[int, Any] = WeakValueDictionary()
"""The PythonFunction behind each living result, by the hash of its first input."""


def original_of(variable: nn.Variable) -> nn.Variable:
    """The plain nnabla variable that an accelerated one stands for. Any other stands for itself."""
    inputs = [] if variable.parent is None else variable.parent.inputs
    function = RESULT_FUNCTIONS.get(hash(inputs[0])) if inputs else None
    return variable if function is None else function.root
