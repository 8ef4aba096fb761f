"""Training, validation and test splits: which one a file belongs to, and which one is read."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import PurePosixPath

from nnabla_core.data.formats.files import File
from nnabla_core.data.source import Reading
from nnabla_core.errors import UserError

_SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev", "eval", "evaluation"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_SPLIT_WORD = re.compile(rf"(?<![a-z])({'|'.join(_SPLITS)})(?![a-z])")
HUB_SHARD = re.compile(r"(.+)-\d{5}-of-\d{5}.*\.(parquet|arrow)")
"""How Hugging Face names a shard: after its split, or `data` in a folder of that name."""
Folders = tuple[str, ...]


def split_level(folders: Sequence[Folders]) -> int | None:
    """The depth at which these paths pass through folders such as train/ and test/, if any.

    It is the first depth at which they part, or the next, as in cat/train and dog/train.
    """
    distinct = set(folders)
    depths = range(max(map(len, distinct)))
    names_at = [{parts[depth] for parts in distinct if len(parts) > depth} for depth in depths]
    parting = [depth for depth in depths if len(names_at[depth]) > 1]
    return next((depth for depth in parting[:2] if _are_splits(names_at[depth])), None)


def split_named(name: str) -> str:
    """train, validation or test if the name says so, as seg_train and val2017 do; else itself."""
    words = _SPLIT_WORD.findall(name.lower())
    return _SPLITS[words[-1]] if words else name


def shards_in_split(shards: Sequence[File], reading: Reading) -> list[File]:
    """Those of the wanted split, among files that each hold many images."""
    splits = [_split_of_shard(shard.path) for shard in shards]
    if not any(splits):
        return list(shards)
    return [shards[index] for index in chosen_by_split(splits, reading)]


def chosen_by_split(splits: Sequence[str], reading: Reading) -> list[int]:
    """The positions of the files that data.split asks for. "" stands for no split."""
    counts = Counter(splits)
    names = sorted(filter(None, counts))
    given = reading.setting("split")
    wanted = given if given in names else split_named(given or "train")
    if wanted == "all" or (given is None and "train" not in names):
        if len(names) > 1:
            reading.notices.append(f"Reading all splits: {', '.join(names)} (data.split).")
        return list(range(len(splits)))
    if wanted not in names:
        raise UserError(
            f"{reading.config.path} has no split '{given}'. "
            f"Set data.split to {', '.join(names)} or all."
        )
    others = [name or "files outside any split" for name in sorted(counts) if name != wanted]
    if others:
        reading.notices.append(
            f"Reading the split {wanted}, without {', '.join(others)} (data.split)."
        )
    return [index for index, split in enumerate(splits) if split == wanted]


def _are_splits(names: set[str]) -> bool:
    """Tells train, test and unlabelled from classes such as train, bus and test_tube."""
    plain = {_SPLITS.get(name.lower()) for name in names} - {None}
    if len(plain) > 1:
        return True
    has_words = all(_SPLIT_WORD.search(name.lower()) for name in names)
    remainders = {_SPLIT_WORD.sub("", name.lower()) for name in names}
    return has_words and len(remainders) == 1


def _split_of_shard(path: PurePosixPath) -> str:
    if path.name.startswith("data_batch_"):  # CIFAR-10
        return "train"
    for name in reversed(path.parts):
        if _SPLIT_WORD.search(name.lower()):
            return split_named(name)
    match = HUB_SHARD.fullmatch(path.name)
    if match is None:
        return ""
    return path.parent.name if match[1] == "data" else match[1]
