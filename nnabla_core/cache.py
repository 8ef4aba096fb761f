"""Where results that can be made again are kept."""

import os
from pathlib import Path

from nnabla_core.errors import UserError


def cache_folder(name: str) -> Path:
    """A sub-folder of $NNABLA_LAB_CACHE, by default ~/.cache/nnabla-lab. Safe to delete."""
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = Path(os.environ.get("NNABLA_LAB_CACHE") or home / "nnabla-lab") / name
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(
            f"Cannot create the cache folder {folder}: {error.strerror}. "
            "Set NNABLA_LAB_CACHE to a folder that you can write to."
        ) from error
    return folder
