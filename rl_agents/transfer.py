"""Which entries of a trained agent's weights stand for which observations and actions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from fnmatch import fnmatchcase

from nnabla_core import Engine, UserError
from nnabla_core.run import NamedAxis
from rl_agents.algorithms.base import Networks
from rl_agents.environments.observations import Part
from rl_agents.environments.spaces import Spaces

# For each weight that reads features: (the axis, the value at which a new entry has no effect).
_FIRST_LAYERS = {"*/hidden0/*W": (-2, 0.0), "*/matrix0": (-2, 0.0), "*/norm0/*": (-1, None)}
_NORMALISER = [f"normaliser/{name}" for name in ("active", "mean", "variance", "epsilon", "origin")]


def named_axes(old: Spaces, new: Spaces, networks: Networks, engine: Engine) -> list[NamedAxis]:
    """The axes by which `transfer_weights` takes weights from the old spaces to the new."""
    encoder = networks.encoder
    feature_size = networks.feature_size
    if _names(old.parts) == _names(new.parts):
        return []
    images = [[p for p in spaces.parts if not encoder.is_vector(p)] for spaces in (old, new)]
    if not encoder.ends_with_vector or images[0] != images[1]:
        raise UserError(
            "run.init_from has other observations, and only vectors can be added or dropped, with "
            "a built-in encoder. Give this run the same observations."
        )
    vectors = [_names([p for p in spaces.parts if encoder.is_vector(p)]) for spaces in (old, new)]
    axes = [NamedAxis("observations", _NORMALISER, -1, vectors[0], vectors[1])]
    encoded = ["images"] * (feature_size - len(vectors[1]))
    shapes = {
        f"{s.name}/{n}": shape for s in engine.scopes() for n, shape in engine.shapes(s).items()
    }
    for name, shape in shapes.items():
        for pattern, (axis, fill) in _FIRST_LAYERS.items():
            if fnmatchcase(name, pattern):
                takes_actions = shape[axis] > feature_size
                before, after = (
                    [*encoded, *vector, *["action"] * (spaces.action_size * takes_actions)]
                    for vector, spaces in zip(vectors, (old, new))
                )
                noun = "critics' inputs" if takes_actions else "observations"
                axes.append(NamedAxis(noun, name, axis, before, after, fill))
    for scope in ("actor", "critic"):
        if not any(str(axis.weights).startswith(f"{scope}/") for axis in axes):
            raise UserError(
                f"run.init_from has other observations, and the {scope} has no layer named hidden0 "
                "to match them in. Give this run the same observations."
            )
    return axes


def _names(parts: Sequence[Part]) -> list[str]:
    """The name of the part that each entry of the joined parts belongs to."""
    return [part.name for part in parts for _ in range(math.prod(part.network_shape))]
