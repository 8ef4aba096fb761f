"""The algorithms, one to a file, and what they are given: `Networks` and a `Learner`."""

from nnabla_core.config import Registry
from rl_agents.algorithms.base import Algorithm
from rl_agents.algorithms.ddpg import Ddpg
from rl_agents.algorithms.sac import Sac
from rl_agents.algorithms.sac_discrete import SacDiscrete
from rl_agents.algorithms.sac_v import SacV
from rl_agents.algorithms.td3 import Td3
from rl_agents.algorithms.td3_bc import Td3Bc
from rl_agents.algorithms.tqc import Tqc
from rl_agents.algorithms.xqc import Xqc

ALGORITHMS: Registry[Algorithm] = Registry(
    "algorithm",
    Algorithm,
    {
        "sac": Sac,
        "sac_v": SacV,
        "td3": Td3,
        "ddpg": Ddpg,
        "tqc": Tqc,
        "xqc": Xqc,
        "sac_discrete": SacDiscrete,
        "td3_bc": Td3Bc,
    },
)
"""The built-in algorithms: each class, by its short name."""
