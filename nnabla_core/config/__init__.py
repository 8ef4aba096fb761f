"""Typed settings from YAML files and key=value overrides, and the variants that they choose.

`load` reads presets, files and arguments as layers. `merge` joins them into one dict, which
pydantic validates against a `schema.Config`. `variants` and `trust` are rules for single fields.
"""

from nnabla_core.config.experiment import BatchConfig, EngineConfig, Experiment, RunConfig
from nnabla_core.config.listing import differences, dump_config, flattened, leaves
from nnabla_core.config.load import Overrides, from_arguments
from nnabla_core.config.schema import (
    BatchSize,
    Config,
    Count,
    Decay,
    Fraction,
    FrameCount,
    Free,
    FullPath,
    ModelName,
    Natural,
    NonNegative,
    OnResume,
    Positive,
    SampleCount,
    Seed,
    Seeds,
    Tunable,
)
from nnabla_core.config.trust import Code, Input, Output, require_trust, trusted_module
from nnabla_core.config.variants import Registry, Variant, VariantConfig
from nnabla_core.io.samples import MOST_SAMPLES
from nnabla_core.io.yaml_text import guessed, read_yaml

__all__ = [
    "MOST_SAMPLES",
    "BatchConfig",
    "BatchSize",
    "Code",
    "Config",
    "Count",
    "Decay",
    "EngineConfig",
    "Experiment",
    "Fraction",
    "FrameCount",
    "Free",
    "FullPath",
    "Input",
    "ModelName",
    "Natural",
    "NonNegative",
    "OnResume",
    "Output",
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
    "leaves",
    "read_yaml",
    "require_trust",
    "trusted_module",
]
