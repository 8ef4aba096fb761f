"""docs/functions.md is current, and accounts for each of nnabla's functions."""

from nnabla_core.engine.xla.rules import RULES
from nnabla_core.engine.xla.rules.limits import WITHOUT_RULE
from scripts.write_function_docs import PAGE, nnabla_functions, page


def test_the_page_is_current():
    assert PAGE.read_text(encoding="utf-8") == page(), "make docs"


def test_each_function_has_a_rule_or_a_reason():
    functions = nnabla_functions().keys()
    assert len(functions) == 228
    assert functions - RULES.keys() == WITHOUT_RULE.keys()
