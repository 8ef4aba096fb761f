"""What a picture is generated from: the contract in condition.py, and a file for each kind."""

from nnabla_core.conditions.attributes import Attributes
from nnabla_core.conditions.captions import Captions
from nnabla_core.conditions.classes import Classes
from nnabla_core.conditions.condition import (
    Condition,
    ConditionConfig,
    Context,
    centred,
    learned_vector,
    shown_examples,
    training_inputs,
)
from nnabla_core.conditions.config import (
    CONDITIONS,
    AttributedData,
    ConditionedData,
    condition_facts,
    make_conditions,
    with_conditions,
)
from nnabla_core.conditions.paired import Paired
from nnabla_core.conditions.text_encoder import TextEncoder

__all__ = [
    "CONDITIONS",
    "AttributedData",
    "Attributes",
    "Captions",
    "Classes",
    "Condition",
    "ConditionConfig",
    "ConditionedData",
    "Context",
    "Paired",
    "TextEncoder",
    "centred",
    "condition_facts",
    "learned_vector",
    "make_conditions",
    "shown_examples",
    "training_inputs",
    "with_conditions",
]
