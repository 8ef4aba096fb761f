"""The commands of `python -m enas`."""

from enas.config import RetrainConfig, SearchConfig
from enas.retraining import retrain
from enas.searching import search
from nnabla_core import Command

_PRESET = "enas/fashion-macro"

COMMANDS = {
    "search": Command(search, SearchConfig, "Search for an architecture, or resume.", _PRESET),
    "retrain": Command(
        retrain, RetrainConfig, "Train an architecture from scratch, and test it.", _PRESET
    ),
}
