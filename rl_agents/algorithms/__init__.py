"""One file for each algorithm. Each builds the steps of one update, in the order they run."""

from rl_agents.algorithms.base import Algorithm
from rl_agents.algorithms.ddpg import Ddpg
from rl_agents.algorithms.sac import Sac
from rl_agents.algorithms.sac_v import SacV
from rl_agents.algorithms.td3 import Td3

ALGORITHMS: dict[str, type[Algorithm]] = {"ddpg": Ddpg, "td3": Td3, "sac": Sac, "sac_v": SacV}
