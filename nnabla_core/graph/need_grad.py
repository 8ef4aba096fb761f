"""Tell whether need_grad was set on a variable, or only inherited from its function's inputs."""

from __future__ import annotations

import nnabla as nn
import nnabla.functions as F


def need_grad_was_cleared(variable: nn.Variable) -> bool:
    """For a computed variable whose need_grad is False: whether somebody set it so.

    nnabla works inherited flags out anew at each forward pass, and so honours a need_grad that
    was set after building. Python sees only the flag of the last pass. But `rewire_on` copies a
    flag exactly when it was set, so the variable is moved onto a probe, and back.
    """
    probe = F.identity(nn.Variable(variable.shape, need_grad=True))
    probe.rewire_on(variable)
    cleared = not probe.need_grad
    variable.rewire_on(probe)
    return cleared
