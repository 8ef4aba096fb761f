"""Typed settings from YAML files and key=value overrides, and the variants that they choose."""

from nnabla_core.config.base import Config, flattened
from nnabla_core.config.building import from_arguments
from nnabla_core.config.comparison import differences, leaves
from nnabla_core.config.experiment import BatchConfig, EngineConfig, Experiment, RunConfig
from nnabla_core.config.importing import import_user_module
from nnabla_core.config.loading import Overrides, dump_config
from nnabla_core.config.seed_lists import Seeds
from nnabla_core.config.types import (
    MOST_SAMPLES,
    BatchSize,
    Count,
    Decay,
    Fraction,
    FrameCount,
    Free,
    FullPath,
    Natural,
    NonNegative,
    OnResume,
    Positive,
    SampleCount,
    Seed,
    Tunable,
)
from nnabla_core.config.variants import Registry, Variant, VariantConfig
from nnabla_core.io.yaml_text import guessed, read_yaml

__all__ = [
    "MOST_SAMPLES",
    "BatchConfig",
    "BatchSize",
    "Config",
    "Count",
    "Decay",
    "EngineConfig",
    "Experiment",
    "Fraction",
    "FrameCount",
    "Free",
    "FullPath",
    "Natural",
    "NonNegative",
    "OnResume",
    "Overrides",
    "Positive",
    "Registry",
    "RunConfig",
    "SampleCount",
    "Seed",
    "Seeds",
    "Tunable",
    "Variant",
    "VariantConfig",
    "differences",
    "dump_config",
    "flattened",
    "from_arguments",
    "guessed",
    "import_user_module",
    "leaves",
    "read_yaml",
]
