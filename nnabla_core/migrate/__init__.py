"""Bring whatever an earlier release stored up to date, as it is read.

Each module here has the changes to one kind of run: `RENAMED` maps old keys to new ones,
`update_keys` changes a stored config, and `update_checkpoint` its facts, notes and arrays.
A config.yaml has no version, so a change goes by what is present, and does nothing the second time.
"""

from importlib.util import find_spec

if find_spec("nnabla") is not None:  # `programs` works with only JAX and NumPy installed
    from nnabla_core.migrate.reading import migrate, migrate_checkpoint, new_names

__all__ = ["migrate", "migrate_checkpoint", "new_names"]
