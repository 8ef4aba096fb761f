"""Which of a data set's files are read: one split of one config, without the masks."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence

from nnabla_core.data.formats.files import File
from nnabla_core.data.listing import Reading
from nnabla_core.data.names import Parts, masks_among, names_masks, split_in, words
from nnabla_core.errors import UserError

HUB_SHARD = re.compile(r"(.+)-\d{5}-of-\d{5}.*\.(parquet|arrow)")
"""How Hugging Face names a shard: after its split, or `data` in a folder of that name."""
_HELD_OUT = ("validation", "test", "holdout")
_ALSO_CLASSES = {"dev", "eval", "evaluation", "valid"}  # splits only beside another split


class MissingSplit(UserError):
    """A data set does not have the split that was asked for."""


def without_masks(files: Sequence[File], reading: Reading) -> list[File]:
    """The files that are no masks; with data.image_column=masks only those, and with all, all."""
    wanted = reading.config.image_column
    masks = set() if wanted == "all" else masks_among([file.parts for file in files])
    if not masks:
        return list(files)
    if wanted is not None and names_masks(wanted):
        reading.setting("image_column")
        return [file for file in files if file.parts in masks]
    example = next(file.name for file in files if file.parts in masks)
    reading.notices.append(
        f"Left out {len(masks):,} masks or annotations, as {example} (data.image_column=all)."
    )
    return [file for file in files if file.parts not in masks]


def pictures_in_split(pictures: Sequence[File], reading: Reading) -> tuple[list[File], list[Parts]]:
    """The pictures of the wanted split, and their folders without the word that names it."""
    folders = [file.path.parts[:-1] for file in pictures]
    distinct = set(folders)
    for depth in range(max(map(len, distinct))):
        names = {parts[depth] for parts in distinct if len(parts) > depth}
        has_loose = any(len(parts) == depth for parts in distinct)
        if _are_splits(names | {""} if has_loose else names):
            splits, folders = _splits_of_folders(folders, depth, names)
            configs = _configs_above(folders, depth)
            break
    else:
        splits = _splits_of_files([file.parts[-1] for file in pictures])
        configs = None
    if not any(splits):
        return list(pictures), folders
    chosen = chosen_by_split(splits, reading, configs)
    return [pictures[index] for index in chosen], [folders[index] for index in chosen]


def shards_in_split(shards: Sequence[File], reading: Reading) -> list[File]:
    """The shards of the wanted split, among files that each hold many images."""
    splits, configs = zip(*map(_split_and_config, shards))
    are_tables = shards[0].path.suffix.lower() in (".parquet", ".arrow")
    if not any(splits) and not (are_tables and len(set(configs)) > 1):
        return list(shards)
    splits = splits if any(splits) else ("train",) * len(shards)
    return [shards[index] for index in chosen_by_split(splits, reading, configs)]


def chosen_by_split(
    splits: Sequence[str], reading: Reading, configs: Sequence[str] | None = None
) -> list[int]:
    """The positions of the files that data.split asks for. "" stands for no split."""
    given = reading.setting("split")
    if given == "all":
        return list(range(len(splits)))
    given_config, _, given_split = (given or "").rpartition("/")
    if "train" not in splits:
        splits = [split or "train" for split in splits]
    wanted = _wanted_split(sorted(set(splits) - {""}), given_split, reading)
    chosen = [index for index, split in enumerate(splits) if split == wanted]
    if "" in splits:
        reading.notices.append(f"Left out {splits.count(''):,} files that lie outside any split.")
    if configs is None or given_config == "all":
        return chosen
    configs = [config or "default" for config in configs]
    config = _wanted_config(sorted({configs[i] for i in chosen}), given_config, wanted, reading)
    others = [index for index in chosen if configs[index] != config]
    if others:
        reading.notices.append(f"Reading one config, without {configs[others[0]]} (data.split).")
    return [index for index in chosen if configs[index] == config]


def _wanted_split(names: list[str], given: str, reading: Reading) -> str:
    if given:
        wanted = given if given in names else split_in(given)[0]
        problem = f"has no split '{given}'"
    else:
        usable = [name for name in names if name not in _HELD_OUT] or names
        usable = ["train"] if "train" in names else usable
        wanted = usable[0] if len(usable) == 1 else ""
        problem = "has several splits, and none is named train"
    if wanted not in names:
        choices = ", ".join(names)
        raise MissingSplit(f"{reading.config.path} {problem}. Set data.split to {choices} or all.")
    others = ", ".join(name for name in names if name != wanted)
    if others:
        reading.notices.append(f"Reading the split {wanted}, without {others} (data.split).")
    return wanted


def _wanted_config(names: list[str], given: str, split: str, reading: Reading) -> str:
    """The Hub's word for one of several versions of a data set, such as cropped and full."""
    wanted = given or (names[0] if len(names) == 1 else "default")
    if wanted not in names:
        choices = ", ".join(f"{name}/{split}" for name in names)
        raise UserError(
            f"{reading.config.path} holds several configs, or versions of a data set. "
            f"Set data.split to one of {choices}; or to all/{split} to join them."
        )
    return wanted


def _are_splits(names: set[str]) -> bool:
    """Tells train and test, or cat and cat_val, from classes such as train, bus and test_tube."""
    meanings = {name: split_in(name) for name in names}
    if len({split for split, _ in meanings.values()}) == 1:
        return False
    by_rest = defaultdict(set)
    for name, (split, rest) in meanings.items():
        by_rest[rest.lower()].add(split)
        if split in _HELD_OUT and not rest and _ALSO_CLASSES.isdisjoint(words(name)):
            return True
    return any(len(splits) > 1 and splits & {*_HELD_OUT} for splits in by_rest.values())


def _splits_of_folders(
    folders: list[Parts], depth: int, names: set[str]
) -> tuple[list[str], list[Parts]]:
    """Each picture's split, and its folders with what else that one says: trainA is the class A."""
    meanings = {name: split_in(name) for name in names}
    has_train = any(split == "train" for split, _ in meanings.values())
    for name, (split, _) in meanings.items():
        if not split:  # beside train/, a folder such as unlabelled/ is another split
            meanings[name] = (name, "") if has_train else ("train", name)
    splits = []
    remaining = []
    for parts in folders:
        split, rest = meanings[parts[depth]] if len(parts) > depth else ("", "")
        if (
            not has_train and len(parts) == depth + 1
        ):  # with data.split=all, test/ is one more class
            rest = rest or parts[depth]
        splits.append(split)
        remaining.append((*parts[:depth], *filter(None, [rest]), *parts[depth + 1 :]))
    return splits, remaining


def _configs_above(folders: list[Parts], depth: int) -> list[str] | None:
    """In cropped/train/cat and full/train/cat, the classes lie below, so these are configs."""
    below = defaultdict(set)
    for parts in set(folders):
        below[parts[:depth]].add(parts[depth : depth + 1])
    first, *others = below.values()
    if others and len(first) > 1 and all(classes == first for classes in others):
        return ["/".join(parts[:depth]) for parts in folders]
    return None


def _splits_of_files(stems: list[str]) -> list[str]:
    """test_0 and cat_val_3 are held out, and test_tube is not. The rest is for training."""
    meanings = [split_in(stem) for stem in stems]
    if not any(split in _HELD_OUT for split, _ in meanings):
        return [""] * len(stems)
    named = [split for split, _ in meanings]
    if all(named) and "train" in named:  # then the rest of a name may be anything
        return named
    patterns = [tuple(w for w in words(rest) if not w.isdecimal()) for _, rest in meanings]
    by_pattern = defaultdict(set)
    for pattern, (split, _) in zip(patterns, meanings):
        by_pattern[pattern].add(split)
    splits = []
    for stem, pattern, (split, _) in zip(stems, patterns, meanings):
        if pattern:
            is_split = len(by_pattern[pattern]) > 1
        else:  # nothing but the word and numbers; a lone test.png is somebody's trial
            is_numbered = any(map(str.isdecimal, words(stem)))
            is_plain = is_numbered and _ALSO_CLASSES.isdisjoint(words(stem))
            is_split = is_plain or len(by_pattern[pattern] - {""}) > 1
        splits.append(split if split and is_split else "train")
    return splits


def _without_shard_number(stem: str) -> str:
    """imagenet-1k-train of imagenet-1k-train-0007-9f3c."""
    starts = [stem[: found.start()] for found in re.finditer(r"[-_.](\d|batch)", stem)]
    return next((start for start in starts if split_in(start)[0]), stem)


def _split_and_config(shard: File) -> tuple[str, str]:
    """cropped/train/0000.parquet and cropped_train-01.tar are the split train of cropped."""
    if shard.path.name.startswith("data_batch_"):  # CIFAR-10
        return "train", ""
    hub_name = HUB_SHARD.fullmatch(shard.path.name)
    stem = hub_name[1] if hub_name else _without_shard_number(shard.parts[-1])
    folders = [name for name in shard.path.parts[:-1] if "=" not in name]  # = marks a partition
    parts = [*folders, stem] if split_in(stem)[0] else folders
    meanings = [split_in(name) for name in parts]
    split = next((split for split, _ in reversed(meanings) if split), "")
    config = [rest if word else name for name, (word, rest) in zip(parts, meanings)]
    if not split and hub_name:
        split = config.pop() if stem == "data" and config else stem
    return split, "/".join(name for name in config if name not in ("", "data"))
