"""Which of a folder's sub-folders are classes, and which are its training and its test set.

Only the folders' names and how they are nested decide this, and never what an image shows. A path that is advised
ends its message, since a full stop after it would be pasted too.
"""

import re
import unicodedata
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pbb_cli.data.images import holds_images
from pbb_cli.errors import InputError, Setting, say
from pbb_cli.standalone import is_hidden

Role = Literal["training", "test", "validation", "unlabelled"]

_ROLE_WORDS: dict[Role, tuple[str, ...]] = {
    "training": ("train", "training", "trainval"),
    "test": ("test", "testing", "tests", "holdout", "heldout"),
    "validation": ("val", "valid", "validation", "validate", "dev", "eval", "evaluation"),
    "unlabelled": ("pred", "predict", "prediction", "predictions", "unlabeled", "unlabelled", "inference"),
}
_FILLER = "sets?|data(?:set)?|images?|imgs?|seg|split|folder|dir|files"
_DEEPEST = 8  # folders inside one another that are looked through; a link may lead back up the tree


@dataclass(frozen=True)
class FolderSplits:
    """`train` and `test` each hold a folder for each class."""

    train: Path
    test: Path | None = None
    others: tuple[Path, ...] = ()  # the folders of images beside the training set. `test` is in one of them.


@dataclass(frozen=True)
class _SplitName:
    folder: Path
    role: Role
    rest: tuple[str, ...]  # its other words, such as "asl" in asl_train, or "bullet" in bullet_train


def find_splits(path: Path, declared: Collection[str] = ()) -> FolderSplits:
    """Return the training and test folders under `path`. A `declared` class is a class, whatever it looks like."""
    known = {_spelling(name) for name in declared}
    if known and _class_names(inner := _innermost(path, known)) & known:
        return FolderSplits(inner)
    folders = _folders_in(path)
    if not (training := _training_folders(folders)):
        _refuse_one_level_too_high(path, folders)
        _refuse_splits_among_classes(path, folders)
        return FolderSplits(path)
    if len(training) > 1:
        raise InputError(
            f"{path} holds several training sets, such as {training[0].name} and {training[1].name}.",
            say("Name one, as in {}", Setting("dataset.path", training[0])),
        )
    train = _innermost(training[0])
    if not (classes := _class_names(train)):
        raise InputError(
            f"{training[0]} looks like a training set, but has no folder for each class. Sort its images into those.",
            say(
                "Or give {dataset.path} a CSV of paths and labels. If it is a class, list it in {dataset.classes}."
            ),
        )
    names = _split_names(folders)
    labelled = (
        name.folder
        for role in ("test", "validation")
        for name in names
        if name.role == role and _class_names(_innermost(name.folder, classes)) & classes
    )
    test = next(labelled, None)
    others = tuple(folder for folder in folders if folder != training[0])
    return FolderSplits(train, _innermost(test, classes) if test else None, others)


def find_test_set(path: Path, classes: Collection[str]) -> Path:
    """Return the test folder under a path that may be a doubled folder, or hold the training set too."""
    known = {_spelling(name) for name in classes}
    if not _class_names(path) & known and _training_folders(_folders_in(path)):
        if (test := find_splits(path).test) is None:
            raise InputError(
                f"{path} holds a training set, but no labelled test set. Name a folder of new images."
            )
        return test
    return _innermost(path, known)


def may_be_a_training_set(path: Path) -> Path | None:
    """Return a folder that is read as a class, though it is called train and is the only one to hold folders."""
    nested = [folder for folder in _folders_in(path) if _folders_in(folder)]
    if len(nested) != 1 or len(_class_names(_innermost(nested[0]))) < 2:
        return None
    return next((name.folder for name in _split_names(nested) if name.role == "training"), None)


def _training_folders(folders: Sequence[Path]) -> list[Path]:
    """Return the folders that are training sets. A class may be called train, so a name is not enough."""
    names = _split_names(folders)
    others = [name for name in names if name.role != "training"]
    found = [
        name
        for name in names
        if name.role == "training" and _is_a_split(name, others, alone=len(folders) == 1)
    ]
    plainest = [name for name in found if not name.rest]  # train, beside train_augmented
    return [name.folder for name in plainest or found]


def _is_a_split(name: _SplitName, others: Sequence[_SplitName], *, alone: bool) -> bool:
    classes = _class_names(_innermost(name.folder))
    if not classes:
        return any(other.rest == name.rest and other.role != "unlabelled" for other in others)
    is_plainly_a_split = not name.rest and name.folder.name.lower() != "train"
    has_partner = any(
        other.rest == name.rest or _class_names(_innermost(other.folder)) & classes for other in others
    )
    return alone or is_plainly_a_split or has_partner


def _refuse_one_level_too_high(path: Path, folders: Sequence[Path]) -> None:
    for folder in map(_innermost, folders):
        inside = _folders_in(folder)
        has_splits = any(_class_names(_innermost(each)) for each in _training_folders(inside))
        if has_splits or (len(folders) == 1 and inside):
            raise InputError(
                f"{path} is too high: its classes are further down, in {folder.relative_to(path)}.",
                say("Use {}", Setting("dataset.path", folder)),
            )


def _refuse_splits_among_classes(path: Path, folders: Sequence[Path]) -> None:
    names = _split_names(folders)
    by_role = {name.role: name.folder for name in names if not name.rest and name.role != "unlabelled"}
    if len(plain := list(by_role.values())) > 1:
        found, first = " and ".join(folder.name for folder in plain[:3]), Setting("dataset.path", plain[0])
        raise InputError(
            f"{path} holds {found}, which look like splits and not classes.",
            say("List them in {dataset.classes}, or name one to train on, as in {}", first),
        )
    classes = {_spelling(folder.name) for folder in folders}
    for name in names:
        if len(_class_names(_innermost(name.folder)) & classes) > 1:
            raise InputError(
                f"{name.folder} holds the same classes as {path}, so it is no class itself. Move it out of there."
            )


def _split_names(folders: Sequence[Path]) -> list[_SplitName]:
    """Return the folders whose name has a role in it, with the plainest names first."""
    names = []
    for folder in folders:
        spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", folder.name).lower()
        words = [re.sub(f"({_FILLER})$", "", word) for word in re.findall(r"[^\W\d_]+", spaced)]
        roles = [role for role, spellings in _ROLE_WORDS.items() if set(words) & set(spellings)]
        if len(roles) == 1:
            rest = tuple(word for word in words if word and word not in _ROLE_WORDS[roles[0]])
            names.append(_SplitName(folder, roles[0], rest))
    return sorted(names, key=lambda name: len(name.rest))


def _folders_in(path: Path) -> list[Path]:
    """Return the sub-folders that have an image somewhere in them."""
    entries = (entry for entry in path.iterdir() if not is_hidden(entry.name) and entry.is_dir())
    return sorted(filter(holds_images, entries))


def _class_names(path: Path) -> set[str]:
    return {_spelling(folder.name) for folder in _folders_in(path)}


def _spelling(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _innermost(path: Path, classes: Collection[str] = ()) -> Path:
    """Return the innermost of folders that hold only one another, as seg_train/seg_train, stopping at a class."""
    for _ in range(_DEEPEST):
        folders = _folders_in(path)
        if len(folders) != 1 or _spelling(folders[0].name) in classes:
            break
        path = folders[0]
    return path
