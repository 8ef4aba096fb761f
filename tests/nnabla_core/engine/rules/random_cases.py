"""Cases for the functions that draw random numbers. Each takes a batch of identical images."""

from functools import partial

import nnabla.functions as F
import numpy as np

from nnabla_core import constant

SAMPLES = 8000
IMAGE = (2, 4, 5)
THREE_EACH = (SAMPLES, 3)


def choice(x, replace):
    weights = constant(np.tile([1, 0, 2, 5, 3], (SAMPLES, 1)))
    return F.random_choice(x[:, 0, 0], weights, (3,), replace)


def erase(x, **args):
    return F.random_erase(x, 0.6, (0.1, 0.5), (0.5, 2), (-1, 3), n=2, **args)


def augmented(**args):
    return lambda x: F.image_augmentation(x, **args).apply(need_grad=False)


RANDOM = {
    "rand": lambda x: F.rand(-1, 3, THREE_EACH),
    "randn": lambda x: F.randn(1, 2, THREE_EACH),
    "randint": lambda x: F.randint(-2, 3, THREE_EACH),
    "rand_binomial": lambda x: F.rand_binomial(7, 0.3, THREE_EACH),
    "rand_beta": lambda x: F.rand_beta(0.5, 2, THREE_EACH),
    "rand_gamma": lambda x: F.rand_gamma(1.5, 2, THREE_EACH),
    "random_choice": partial(choice, replace=True),
    "random_choice, each once": partial(choice, replace=False),
    "dropout": lambda x: F.dropout(x * 1, 0.3),
    "dropout with a seed": lambda x: F.dropout(x * 1, 0.6, seed=7),
    "random_flip": lambda x: F.random_flip(x, (2, 3)),
    "random_crop": lambda x: F.random_crop(x, (3, 2)),
    "random_shift": lambda x: F.random_shift(x, (1, 2)),
    "random_shift, reflected": lambda x: F.random_shift(x, (0, 3), "reflect"),
    "random_shift, filled": lambda x: F.random_shift(x, (1, 1), "constant", 2),
    "random_erase": erase,
    "random_erase, by channel": partial(erase, share=False, ste_fine_grained=False),
    "augmented size": augmented(
        shape=(2, 3, 3), pad=(1, 0), min_scale=0.8, max_scale=1.3, aspect_ratio=1.4
    ),
    "augmented angle": augmented(angle=0.6, distortion=0.3, flip_lr=True, flip_ud=True),
    "augmented colours": augmented(brightness=0.5, contrast=2, contrast_center=0.4, noise=0.3),
    "augmented channels": augmented(
        brightness=0.5, brightness_each=True, contrast=2, contrast_each=True
    ),
}
