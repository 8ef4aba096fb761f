"""What the lowering must know about XLA itself: the platform, its options and its barriers."""

from __future__ import annotations

from typing import Any

import jax

# Older releases have no public barrier, and neither the options nor the faults below.
HAS_BARRIERS = jax.__version_info__ >= (0, 6)


def on_cpu() -> bool:
    """Whether the program being traced is for a CPU. A GPU has good kernels of its own."""
    return bool(jax.config.values["jax_default_device"].platform == "cpu")


def compiler_options(platform: str) -> dict[str, Any]:
    if not HAS_BARRIERS:
        return {}
    # Folding a `where` over a transposed constant puts the elements in the wrong places.
    passes = ["constant_folding"]
    if platform != "cpu":
        return {"xla_disable_hlo_passes": ",".join(passes)}
    passes.append("cse_barrier_expander")  # it would remove the barriers before loops are fused
    options: dict[str, Any] = {"xla_disable_hlo_passes": ",".join(passes)}
    if jax.__version_info__ < (0, 7):  # there, the older code generator's loops are faster
        options["xla_cpu_use_fusion_emitters"] = False
    return options


def stored(x: jax.Array) -> jax.Array:
    """Make XLA keep x in memory. It has no gradient, so it belongs inside a custom rule.

    A loop that reads x at several offsets would otherwise compute it again for each, and a loop
    with a pad inside it is not vectorised.
    """
    return jax.lax.optimization_barrier(x) if HAS_BARRIERS and on_cpu() else x
