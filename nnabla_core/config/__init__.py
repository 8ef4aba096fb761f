"""Typed settings from YAML files and key=value overrides, and the variants that they choose."""

from nnabla_core.config.base import flattened
from nnabla_core.config.building import from_arguments
from nnabla_core.config.comparison import differences
from nnabla_core.config.experiment import BatchConfig, EngineConfig
from nnabla_core.config.importing import import_user_module
from nnabla_core.config.loading import dump_config
from nnabla_core.config.seed_lists import Seeds
from nnabla_core.config.types import (
    Count,
    Decay,
    Fraction,
    Free,
    FullPath,
    Natural,
    NonNegative,
    OnResume,
    Positive,
    Seed,
    Tunable,
)
from nnabla_core.config.variants import Registry, Variant, VariantConfig
from nnabla_core.config.yaml_text import read_yaml

__all__ = [
    "BatchConfig",
    "Count",
    "Decay",
    "EngineConfig",
    "Fraction",
    "Free",
    "FullPath",
    "Natural",
    "NonNegative",
    "OnResume",
    "Positive",
    "Registry",
    "Seed",
    "Seeds",
    "Tunable",
    "Variant",
    "VariantConfig",
    "differences",
    "dump_config",
    "flattened",
    "from_arguments",
    "import_user_module",
    "read_yaml",
]
