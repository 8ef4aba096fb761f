"""The algorithms, a family to a file. base.py has their contract."""

from nnabla_core.config import Registry
from rl_agents.algorithms.base import Algorithm
from rl_agents.algorithms.ddpg import Ddpg
from rl_agents.algorithms.sac import Sac, SacDiscrete, SacV
from rl_agents.algorithms.sac_mixed import SacMixed
from rl_agents.algorithms.td3 import Td3, Td3Bc
from rl_agents.algorithms.tqc import Tqc, TqcSingle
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
        "tqc_single": TqcSingle,
        "xqc": Xqc,
        "sac_discrete": SacDiscrete,
        "sac_mixed": SacMixed,
        "td3_bc": Td3Bc,
    },
)
"""The built-in algorithms: each class, by its short name."""
