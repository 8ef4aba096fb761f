"""Adversarial losses: the contract, and one file for each variant."""

from nnabla_core.config import Registry
from nnabla_gan.losses.logistic import Logistic
from nnabla_gan.losses.loss import AdversarialLoss
from nnabla_gan.losses.relativistic import Relativistic

LOSSES = Registry("loss", AdversarialLoss, {"logistic": Logistic, "relativistic": Relativistic})
"""The built-in adversarial losses: each class, by its short name."""

__all__ = ["LOSSES", "AdversarialLoss"]
