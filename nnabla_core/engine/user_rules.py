"""XLA rules from users' own files. They are only recorded here, so JAX is not imported."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Callable, TypeVar

from nnabla_core.errors import GraphError

if TYPE_CHECKING:
    from nnabla.function import PythonFunction

USER_RULES: dict[str, Callable[..., Any]] = {}

_Rule = TypeVar("_Rule", bound=Callable[..., Any])


def xla_rule(function: str | type[PythonFunction] | PythonFunction) -> Callable[[_Rule], _Rule]:
    """A decorator that tells XLA how to compute one function of a graph.

    `function` is the name of one of nnabla's functions, such as "Sinc", or a PythonFunction
    class or instance. The rule is called with the inputs as float32 JAX arrays, whose axes are the
    graph's, and with the function's `args` as keywords. It returns an array, or a tuple of them,
    and JAX differentiates it. If it has a parameter `key`, that is a new random key at each run.
    """
    name = _name_in_graphs(function)

    def register(rule: _Rule) -> _Rule:
        USER_RULES[name] = rule
        return rule

    return register


def has_user_rule(name: str) -> bool:
    """Whether a user has given a rule for the function of this name."""
    return name in USER_RULES


def _name_in_graphs(function: Any) -> str:
    import nnabla.function  # not at the top: a SavedProgram runs without nnabla
    from nnabla.function import PythonFunction

    if isinstance(function, str):
        if not (function[:1].isupper() and hasattr(nnabla.function, function)):
            raise GraphError(
                f"nnabla has no function {function!r}. Give xla_rule a name such as "
                "'BatchInv', or the class of your own PythonFunction."
            )
        return function
    if isinstance(function, PythonFunction):
        return str(function.name)
    if isinstance(function, type) and issubclass(function, PythonFunction):
        try:
            # `name` is a property, and the arguments of __init__ are not known here.
            return str(object.__new__(function).name)
        except AttributeError as error:
            raise GraphError(
                f"The name of {function.__name__} depends on its instance. Give xla_rule that."
            ) from error
    raise GraphError(
        f"xla_rule takes a name such as 'BatchInv' or a PythonFunction class, not {function!r}."
    )
