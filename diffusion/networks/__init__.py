"""Networks: the contract in network.py, and a file for each family."""

from diffusion.networks.dense import Dense, Mlp
from diffusion.networks.network import Network
from diffusion.networks.transformer import Transformer
from diffusion.networks.unet import UNet
from nnabla_core.config import Registry

NETWORKS: Registry[Network] = Registry(
    "network",
    Network,
    {"unet": UNet, "transformer": Transformer, "dense": Dense, "mlp": Mlp},
)
"""The built-in networks: each class, by its short name."""
