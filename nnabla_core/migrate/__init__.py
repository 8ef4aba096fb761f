"""Bring whatever an earlier release stored up to date, as it is read.

`runs` has the changes to every run, and `gan`, `agents`, `diffusion` and `enas` those to one kind.
In each, `RENAMED` maps old keys to new ones, `update_keys` changes a stored config, and
`update_checkpoint` a checkpoint's facts, notes and arrays. `reading` applies them.
A config.yaml has no version, so a change goes by what is present, and does nothing the second time.
`programs`, `reports` and `images` deal with saved programs, report.html and the data's fingerprint.
"""

from importlib.util import find_spec

if find_spec("nnabla") is not None:  # `programs` works with only JAX and NumPy installed
    from nnabla_core.migrate.reading import migrate, migrate_checkpoint, new_names

__all__ = ["migrate", "migrate_checkpoint", "new_names"]
