"""Find the rule for a node of a program, or the reason why XLA cannot run it."""

from __future__ import annotations

import inspect
from functools import partial
from typing import Any, Callable

import jax

from nnabla_core.engine.program import Node
from nnabla_core.engine.user_rules import USER_RULES
from nnabla_core.engine.xla.rules.limits import LIMITS, WITHOUT_RULE
from nnabla_core.engine.xla.rules.table import RULES, Call, Rule, on_arrays
from nnabla_core.errors import GraphError


def find_rule(function: str) -> Rule:
    """The rule for the function of this name. A user's rule comes before a built-in one."""
    if function in USER_RULES:
        return on_arrays(partial(_apply_user_rule, USER_RULES[function]))
    return RULES[function]


def refusal(node: Node) -> str | None:
    """Why XLA cannot run this node, as a phrase that names its function. None if it can."""
    name = node.function
    if name in USER_RULES:
        return _user_rule_refusal(USER_RULES[name], node)
    if name in WITHOUT_RULE:
        return f"no rule for {name} ({WITHOUT_RULE[name]})"
    if name not in RULES:
        return f"no rule for {name}"
    for limit in LIMITS:
        if name in limit.functions and limit.applies(node):
            return f"no rule for {name} {limit.case}"
    return None


def _takes_key(rule: Callable[..., Any]) -> bool:
    return "key" in inspect.signature(rule).parameters


def _user_rule_refusal(rule: Callable[..., Any], node: Node) -> str | None:
    if node.overwritten():
        return f"no rule for {node.function} (yours cannot change its inputs, as nnabla does)"
    args = {name: value for name, value in node.args.items() if name != "seed"}
    if _takes_key(rule):
        args["key"] = None
    try:
        inspect.signature(rule).bind(*node.inputs, **args)
    except TypeError as error:
        return (
            f"no rule for {node.function} with {len(node.inputs)} input(s) and the arguments "
            f"{args} (yours: {error})"
        )
    return None


def _apply_user_rule(rule: Callable[..., Any], call: Call, /, *arrays: Any, **args: Any) -> Any:
    if _takes_key(rule):
        args["key"] = call.new_key()
    try:
        return rule(*arrays, **args)
    except (jax.errors.TracerArrayConversionError, jax.errors.ConcretizationTypeError) as error:
        raise GraphError(
            f"Your rule for {call.function} needs the numbers in an array, which are not known "
            "while it is compiled. Use jax.numpy for NumPy, and jax.numpy.where for `if`."
        ) from error
