"""Write docs/functions.md from nnabla's functions and the XLA rules. `make docs` runs this."""

from __future__ import annotations

import inspect
from pathlib import Path
from typing import Any

from nnabla_core.engine.xla.rules import RULES
from nnabla_core.engine.xla.rules.limits import LIMITS, WITHOUT_RULE

# isort: split

import nnabla.function
import nnabla.function_bases

PAGE = Path(__file__).resolve().parents[1] / "docs" / "functions.md"
INTRODUCTION = """\
# Functions on XLA

XLA runs {with_rule} of nnabla's {total} functions, and the graphs that `nn.grad` makes of them. A
*rule* says how to compute one function with JAX. Where there is none, `Engine` and `compile_graph`
raise an error that names the function and the line that built it, and [`accelerate`](accelerate.md)
runs that function on nnabla. `make docs` writes this page.

## What is left out

{left_out}

## A rule of your own

`xla_rule` adds a rule from your own file: for a `PythonFunction`, for a function above, or in place
of one of ours. Apply it before the graph is compiled.

```python
import jax.numpy as jnp
import nnabla as nn
import nnabla.functions as F

from nnabla_core import compile_graph, xla_rule


@xla_rule("Mod2")  # or the class of a PythonFunction
def remainder(x, divisor, fmod):
    return jnp.fmod(x, divisor)  # what nnabla does with floats, whatever `fmod` is


x = nn.Variable((2,))
run = compile_graph({{"x": x}}, {{"y": F.mod2(x, F.constant(3, (2,)))}}, engine="xla")
assert run(x=[7, -4])["y"].tolist() == [1, -1]
```

- The inputs arrive as float32 JAX arrays, with the graph's axes. The function's arguments follow as
  keywords: for a `PythonFunction`, the dictionary that its `args` property gives.
- The rule returns an array, or a tuple of them, in the shapes that nnabla gives. It cannot change
  its inputs.
- It is traced, so it uses `jax.numpy` and cannot branch on the numbers in an array.
- JAX differentiates it. For another gradient, use `jax.custom_vjp`.
- If it has a parameter `key`, that is a new JAX random key at each run.
- Nothing checks it against nnabla. Run the graph once with `engine="nnabla"`, and compare.

## Where XLA differs

| Subject | On XLA |
|---|---|
| Types | Every variable is float32, so whole numbers are exact up to 2²⁴. Magnitudes below 1.2e-38 are zero |
| Random functions | They have nnabla's distributions, but not its numbers. `accelerate` leaves them on nnabla, and so has its numbers too |
| An index out of range | A compiled program cannot raise. The gathers, the scatters, `embed` and the cross entropies give NaN |
| A label of -1 | The cross entropies and `one_hot` do as nnabla does. Where nnabla would go outside its array, `confusion_matrix` leaves the label out, and `top_n_error` reads zero |
| An infinity in a convolution or an STFT | It can turn more of that image's or signal's results into NaN, because fast forms mix neighbouring pixels, channels or frequencies. So can an infinite weight in a normalisation |
| NaN | `relu` passes it on, where nnabla gives zero |
| `channel_last` | It runs on any device. nnabla runs it only on a GPU |
| `deformable_convolution` | Its gradient is the derivative. nnabla's is wrong if the image or the mask needs none, and `accelerate` then leaves it on nnabla, with a warning |

Where nnabla's gradient is not the derivative, XLA gives nnabla's:

- `sort` permutes the gradient by the sorting order, not by its inverse.
- `top_k_data(reduce=False)` passes the gradient to every element.
- After `y[0] = 1`, or any value that needs no gradient, the old elements still get theirs.
- `clip_grad_by_norm` also scales a short gradient up.
- `assign` sends the gradient to its destination.
- `sign`, `round`, `floor`, `ceil` and the quantisers pass it straight through.

## How the rules are checked

`tests/nnabla_core/engine/rules/` compares every rule with nnabla on a CPU. Values, gradients and
overwritten inputs agree within 5e-4 of the largest magnitude, on seeded shapes and arguments. The
cases then run again with a zero, ±200 and ±∞ in their data. `channel_last` is compared with nnabla's
channel-first function, and a random function with 8,000 of nnabla's draws. `test_random_graphs.py`
trains random graphs with assigns on both engines.

## Every function

| Function | In `nnabla.functions` | XLA | Notes |
|---|---|---|---|
"""  # noqa: E501


def nnabla_functions() -> dict[str, Any]:
    """From each function's name in a graph to the Python function that builds it."""
    builders = {
        name.replace("_", ""): builder for name, builder in vars(nnabla.function_bases).items()
    }
    return {
        name: builders[name.lower()]
        for name, member in sorted(vars(nnabla.function).items())
        if name[0].isupper() and inspect.isroutine(member)
    }


def left_out() -> str:
    """A table of the functions without a rule, and of the uses that a rule refuses."""
    rows = ["| Function | Why, or when |", "|---|---|"]
    rows += [f"| {name} | Always: {reason} |" for name, reason in WITHOUT_RULE.items()]
    rows += [f"| {', '.join(limit.functions)} | Only {limit.case} |" for limit in LIMITS]
    return "\n".join(rows)


def row(name: str, builder: Any) -> str:
    """One function's line in the table of them all."""
    arguments = inspect.signature(builder).parameters
    notes = []
    if name not in RULES:
        support = "[no](#what-is-left-out)"
    elif any(name in limit.functions for limit in LIMITS):
        support = "[in part](#what-is-left-out)"
    else:
        support = "yes"
    if name in RULES and "seed" in arguments:
        notes.append("random")
    if name in RULES and "channel_last" in arguments:
        notes.append("`channel_last` too")
    return f"| {name} | `{builder.__name__}` | {support} | {', '.join(notes)} |\n"


def page() -> str:
    """The text of the page."""
    functions = nnabla_functions()
    introduction = INTRODUCTION.format(
        with_rule=len(functions.keys() & RULES.keys()), total=len(functions), left_out=left_out()
    )
    return introduction + "".join(row(name, builder) for name, builder in functions.items())


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
