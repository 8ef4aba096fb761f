"""Which entries of a trained agent's weights stand for which observations and actions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from fnmatch import fnmatchcase
from itertools import product

from nnabla_core import Engine, UserError
from nnabla_core.run import NamedAxis
from rl_agents.algorithms.base import Networks
from rl_agents.environments.observations import Part
from rl_agents.environments.spaces import MASK, PREVIOUS_ACTION, Spaces

# For each weight that reads features: (the axis, the value at which a new entry has no effect).
_FIRST_LAYERS = {"*/hidden0/*W": (-2, 0.0), "*/matrix0": (-2, 0.0), "*/norm0/*": (-1, None)}
_NORMALISER = [f"normaliser/{name}" for name in ("active", "mean", "variance", "epsilon", "origin")]
_DIFFERS = "run.init_from has other observations or actions"


def named_axes(old: Spaces, new: Spaces, networks: Networks, engine: Engine) -> list[NamedAxis]:
    """The axes by which `transfer_weights` takes weights from the old spaces to the new."""
    actions = [_action_names(old), _action_names(new)]
    if _names(old, old.parts) == _names(new, new.parts) and actions[0] == actions[1]:
        return []
    encoder = networks.encoder
    images = [
        [p for p in x.parts if p.name != MASK and not encoder.is_vector(p)] for x in (old, new)
    ]
    if not encoder.ends_with_vector or images[0] != images[1]:
        raise UserError(f"{_DIFFERS}, which this encoder cannot follow. Keep them as they were.")
    vectors = [
        _names(x, [p for p in x.parts if p.name != MASK and encoder.is_vector(p)])
        for x in (old, new)
    ]
    masks = [
        [f"mask of {name}" for name in names[x.actions.continuous :] if x.mask is not None]
        for names, x in zip(actions, (old, new))
    ]
    encoded = ["images"] * (networks.feature_size - len(vectors[1]) - len(masks[1]))
    before, after = ([*encoded, *vector, *mask] for vector, mask in zip(vectors, masks))

    axes = [NamedAxis("observations", _NORMALISER, -1, vectors[0], vectors[1])]
    shapes = {f"{s.name}/{n}": x for s in engine.scopes() for n, x in engine.shapes(s).items()}
    for (name, shape), (pattern, (axis, fill)) in product(shapes.items(), _FIRST_LAYERS.items()):
        if fnmatchcase(name, pattern) and shape[axis] == len(after):
            axes.append(NamedAxis("observations", name, axis, before, after, fill))
        elif fnmatchcase(name, pattern):
            inputs = [before + actions[0], after + actions[1]]
            axes.append(NamedAxis("critics' inputs", name, axis, inputs[0], inputs[1], fill))
    for scope in ("actor", "critic"):
        if not any(str(axis.weights).startswith(f"{scope}/") for axis in axes):
            raise UserError(f"{_DIFFERS}, but the {scope} has no layer hidden0 to match them in.")
    if actions[0] != actions[1]:
        if shapes.get("actor/output/affine/b") != (new.action_size,):  # each log_std follows
            actions = [x + x[: spaces.actions.continuous] for x, spaces in zip(actions, (old, new))]
        axes.append(NamedAxis("actions", "*actor/output/*", -1, actions[0], actions[1]))
    return axes


def _names(spaces: Spaces, parts: Sequence[Part]) -> list[str]:
    """The name of the part that each entry of the joined parts belongs to."""
    names = []
    for part in parts:
        if part.name == PREVIOUS_ACTION:
            names += [f"previous {name}" for name in _action_names(spaces)] * part.frames
        else:
            names += [part.name] * math.prod(part.network_shape)
    return names


def _action_names(spaces: Spaces) -> list[str]:
    return [leaf.name for leaf in spaces.actions.leaves for _ in range(leaf.actions.size)]
