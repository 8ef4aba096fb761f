"""What the names of files and folders say: their words, their split, and whether they are masks."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import lru_cache

Parts = tuple[str, ...]
"""A path's folders, and last its file's name without the suffix."""

# The train of trainset, and the val of valannot.
_JOINED_SPLIT = r"(?i:train(?:ing)?|test(?:ing)?|val)(?=set|data|image|img|mask|label|annot)"
_WORD = re.compile(rf"{_JOINED_SPLIT}|\d+|[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[^\W\d_]+")
_SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev", "eval", "evaluation"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
    **dict.fromkeys(("holdout", "heldout"), "holdout"),
}
_NNUNET_FOLDERS = {"imagesTr": "train", "labelsTr": "train", "imagesTs": "test", "labelsTs": "test"}
_IMAGE_WORD = re.compile(r"(image|img|photo|picture|pic|frame|input|original)s?|rgb|raw|sat")
_FILLER_WORD = re.compile(r"data|dataset|set|split|partial|part|shard|\d+|v")
_MASK_WORD = re.compile(
    r"(mask|label|annotation|annot|anno|ann|seg|segmentation|segmap|gt|truth|groundtruth|trimap"
    r"|matte|depth|conditioning|semantic|pixelmap)s?"
)
_CLASS_OF_FACES = {"with", "without", "no", "non", "not", "wearing", "incorrect"}
_ALSO_CLASSES = {"ann", "matte", "truth"}  # masks only beside a folder such as images/
_MOST_SIBLINGS = 8  # among more, ski_mask beside ski and bullet_train is one class of many


@lru_cache(maxsize=1024)
def words(name: str) -> tuple[str, ...]:
    """The words and numbers of a name, in lower case: trainA_01 has train, a and 1."""
    return tuple(str(int(w)) if w.isdecimal() else w.casefold() for w in _WORD.findall(name))


def split_in(name: str) -> tuple[str, str]:
    """(the split or "", and what else the name says): catsVal2 is validation, and has cats."""
    if name in _NNUNET_FOLDERS:
        return _NNUNET_FOLDERS[name], ""
    found = [match for match in _WORD.finditer(name) if match[0].lower() in _SPLITS]
    if not found:
        return "", "" if _says_nothing(name) else name
    last = found[-1]
    rest = "_".join(filter(None, (side.strip("-_. ") for side in name.split(last[0]))))
    return _SPLITS[last[0].lower()], "" if _says_nothing(rest) else rest


def _says_nothing(name: str) -> bool:
    return all(_IMAGE_WORD.fullmatch(w) or _FILLER_WORD.fullmatch(w) for w in words(name))


def names_masks(name: str) -> bool:
    """Whether a name has a word for masks or other annotations. with_mask is a class of faces."""
    return any(map(_MASK_WORD.fullmatch, words(name))) and _CLASS_OF_FACES.isdisjoint(words(name))


def without_mask_words(name_words: Sequence[str]) -> tuple[str, ...]:
    """The words that a picture and its mask have in common."""
    return tuple(w for w in name_words if not (_MASK_WORD.fullmatch(w) or _IMAGE_WORD.fullmatch(w)))


def masks_among(paths: Sequence[Parts]) -> set[Parts]:
    """The files that annotate others. A name is not enough: there must be pictures beside them."""
    by_folder = defaultdict(list)
    for path in paths:
        by_folder[path[:-1]].append(path)
    masks = {path for files in by_folder.values() for path in _masks_in_one_folder(files)}
    suspects = {f[: n + 1] for f in by_folder for n, name in enumerate(f) if names_masks(name)}
    if not suspects:
        return masks
    below: dict[Parts, list[Parts]] = {folder[:-1]: [] for folder in suspects}
    for path in paths:
        for depth in range(len(path)):
            if path[:depth] in below:
                below[path[:depth]].append(path[depth:])
    for parent, inside in below.items():
        masks.update(parent + path for path in _masks_in_sub_folders(inside))
    return masks


def _masks_in_one_folder(files: list[Parts]) -> list[Parts]:
    """1_mask beside 1, or mask_1 beside img_1. Once most have a picture, all are masks."""
    suspects = dict.fromkeys(path for path in files if names_masks(path[-1]))
    if not suspects:
        return []
    pictures = {_key(path) for path in files if path not in suspects}
    paired = [path for path in suspects if _key(path) in pictures]
    if 2 * len(paired) >= min(len(suspects), 2 * len(pictures)) > 0:
        return list(suspects)
    return paired


def _masks_in_sub_folders(paths: list[Parts]) -> list[Parts]:
    """masks/ beside images/ or train/, or beside any pictures that have its files' names."""
    suspects = defaultdict(list)
    others = []
    for path in paths:
        if len(path) > 1 and names_masks(path[0]):
            suspects[path[0]].append(path)
        else:
            others.append(path)
    siblings = {path[0] for path in others if len(path) > 1}
    if any("mask" in name.lower() for name in siblings):  # no_mask, unmasked
        return []
    uses = Counter(map(_key, others))
    places = {(*map(_subject, path[:-1]), _key(path)) for path in others}

    def has_picture(path: Parts) -> bool:
        """Classes often number their files alike, so a name that several have is no proof."""
        above = [(), (_subject(path[0]),)] + [
            (_subject(s),) for s in siblings if len(siblings) == 1
        ]
        place = (*map(_subject, path[1:-1]), _key(path))
        return uses[_key(path)] == 1 or any(start + place in places for start in above)

    masks = []
    for folder, files in suspects.items():
        subject = _subject(folder)
        if len(subject) == 1 and subject[0].isdecimal() and subject[0] not in siblings:
            continue  # the class label_3
        is_paired = 2 * sum(map(has_picture, files)) > len(files)
        is_beside_loose = bool(others) and not siblings and not subject
        if _is_named_for(folder, siblings) or (
            (is_paired or is_beside_loose) and folder.lower() not in _ALSO_CLASSES
        ):
            masks += files
    return masks


def _is_named_for(folder: str, siblings: set[str]) -> bool:
    """Whether a folder's name alone shows that it annotates one of its siblings."""
    if len(siblings) > _MOST_SIBLINGS:
        return False
    if _subject(folder) and _subject(folder) in map(_subject, siblings):  # train_masks, cell_gt
        return True
    sibling_words = {word for name in siblings for word in words(name)}
    has_pictures = any(_IMAGE_WORD.fullmatch(word) or word in _SPLITS for word in sibling_words)
    _, rest = split_in(" ".join(_subject(folder)))
    # As in SegmentationClass and ground_truth, and unlike in ski_mask.
    return has_pictures and (rest in ("", "ground") or names_masks(words(folder)[0]))


def _subject(name: str) -> tuple[str, ...]:
    return without_mask_words(words(name))


def _key(path: Parts) -> tuple[str, ...]:
    return _subject(path[-1])
