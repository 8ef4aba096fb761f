"""Cache files with a checksum, for traced and for compiled programs."""

from __future__ import annotations

import hashlib
import warnings
from pathlib import Path

import jax
from jax._src import compilation_cache  # JAX has no public way to replace its store

from nnabla_core.io.cache import cache_folder, mark_used
from nnabla_core.io.files import atomically

_DIGEST_SIZE = hashlib.sha256().digest_size


class DiskCache:
    """Bytes by key. A damaged entry counts as missing, and is replaced when it is made again."""

    def __init__(self, folder: Path) -> None:
        self._path = folder  # JAX reads this name

    def get(self, key: str) -> bytes | None:
        """The entry, or None if it is missing or damaged."""
        try:
            stored = (self._path / key).read_bytes()
        except OSError:  # it was never made, or has been trimmed
            return None
        content = stored[_DIGEST_SIZE:]
        if hashlib.sha256(content).digest() != stored[:_DIGEST_SIZE]:
            return None
        mark_used(self._path / key)
        return content

    def put(self, key: str, content: bytes) -> None:
        """Store an entry. If that fails, the next start only has more work to do."""
        try:
            with atomically(self._path / key, protect=False) as partial:
                partial.write_bytes(hashlib.sha256(content).digest() + content)
        except OSError as error:
            # A saved program runs without tqdm, which our own `warn` needs.
            warnings.warn(
                f"Cannot write to the cache {self._path}: {error.strerror}.", stacklevel=1
            )


def use_compile_cache() -> None:
    """Keep compiled programs in our cache, unless the user has set up JAX's own."""
    if jax.config.values["jax_compilation_cache_dir"]:
        return
    folder = cache_folder("xla")
    jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
    # JAX's own store has no checksum, and never replaces an entry that it cannot read.
    compilation_cache.reset_cache()
    compilation_cache._cache = DiskCache(folder)  # type: ignore[assignment]
    compilation_cache._cache_initialized = True
