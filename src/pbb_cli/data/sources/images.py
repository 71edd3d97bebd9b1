"""The user's own images: a folder for each class, or a table of paths and labels."""

import hashlib
import logging
import unicodedata
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from pbb_cli.arrays import Array
from pbb_cli.data.dataset import Caveats, Dataset, Encoded, PriorRows, RawExamples, Variable, hash_arrays
from pbb_cli.data.images import (
    MAX_IMAGES,
    count_images,
    decode_with_cache,
    images_under,
    shape_of,
    too_many_images,
)
from pbb_cli.data.images.folders import FolderSplits, find_splits, find_test_set, may_be_a_training_set
from pbb_cli.data.labels import MAX_CLASSES
from pbb_cli.data.schema import DataSchema
from pbb_cli.data.table import cells
from pbb_cli.data.table.labelled import read_training_table
from pbb_cli.data.table.table import Table
from pbb_cli.data.table.targets import spelt_as
from pbb_cli.errors import InputError, Setting, blaming, say
from pbb_cli.runtime.monitor import Progress
from pbb_cli.settings.datasets import LAYOUT_KEYS, ImagesConfig
from pbb_cli.standalone import SUFFIXES, is_hidden

log = logging.getLogger(__name__)

_LONGEST_AUTOMATIC_SIDE = 64
_NEARLY_BLACK = 16


@dataclass(frozen=True)
class _Listing:
    files: list[Path]
    examples: RawExamples  # its inputs are positions in `files`
    digests: Array  # of each file's bytes
    shapes: Array
    variables: list[Variable]  # the other columns of a list
    caveats: Caveats


def load(config: ImagesConfig, progress: Progress) -> Dataset:
    if config.path is None:
        raise InputError(
            say("dataset=images needs {dataset.path}: a folder for each class, or a CSV of paths and labels.")
        )
    if config.pixel_range and config.pixel_range[0] >= config.pixel_range[1]:
        raise InputError(say("{dataset.pixel_range} must be [black,white], with black the lower."))
    if all(Path(path).is_dir() for path in (config.path, config.test_path) if path):
        config.refuse_unread((*LAYOUT_KEYS, "target", "missing", "sources"), "folders of images")
    splits = _splits_of(Path(config.path), config)
    train, test = _list(splits.train, config, progress), None
    test_path = _test_path(splits, train, config)
    caveats = train.caveats.leaving_out(other_folder=_count_unused(Path(config.path), splits, test_path))
    if test_path:
        test = _list(test_path, config, progress)
        with blaming(test_path):
            labels = spelt_as(test.examples.labels, train.examples.labels)
        test = replace(test, examples=replace(test.examples, labels=labels))
    images, tests = _Images(train, test, config, progress), test.examples if test else None
    if not (config.family and config.image_size):
        return Dataset(train.examples, tests, unit=255.0, originals=images, caveats=caveats)

    def decoded(listing: _Listing) -> RawExamples:
        return replace(listing.examples, inputs=images.pixels(listing, listing.examples.inputs, shape))

    # Tasks are made from pixels, so nothing may be left to the prior set.
    shape = (3, config.image_size, config.image_size)
    return Dataset(decoded(train), decoded(test) if test else None, unit=255.0, caveats=caveats)


def _splits_of(path: Path, config: ImagesConfig) -> FolderSplits:
    if not path.is_dir():
        return FolderSplits(path)
    splits = find_splits(path, [str(label) for label in config.classes or ()])
    if splits.train != path:
        log.info("The training set is in %s", splits.train)
    elif config.classes is None and (doubtful := may_be_a_training_set(path)):
        advice = say("If it is the training set, use {}", Setting("dataset.path", doubtful))
        log.warning("The folder %s is read as one class. %s", doubtful.name, advice)
    return splits


def _test_path(splits: FolderSplits, train: _Listing, config: ImagesConfig) -> Path | None:
    """Return `dataset.test_path` or else any test set that lies beside the training set."""
    if not config.test_path:
        return None if config.test_limit == 0 else splits.test
    path = Path(config.test_path)
    if not path.is_dir():
        return path
    return find_test_set(path, np.unique(train.examples.labels).astype(str).tolist())


def _count_unused(path: Path, splits: FolderSplits, test_path: Path | None) -> int:
    """Return how many images under `path` are in neither the training nor the test set's folder (V11)."""
    if splits.train == path:
        return 0
    used = [splits.train, *([test_path] if test_path and test_path.is_relative_to(path) else [])]
    for folder in splits.others:
        if used[-1].is_relative_to(folder):
            log.info("The test set is in %s", test_path)
        else:
            log.info("The %d images in %s are left out", count_images(folder), folder)
    return count_images(path) - sum(map(count_images, used))


def _list(path: Path, config: ImagesConfig, progress: Progress) -> _Listing:
    variables = []
    if path.is_dir():
        files, examples, others = _from_folders(path, config)
        caveats = Caveats().leaving_out(other_file=others)
    else:
        listed = read_training_table(path, config)
        if len(listed.examples.labels) > MAX_IMAGES:
            raise too_many_images(path)
        caveats = listed.caveats
        with blaming(path):
            paths = listed_files(listed.table, path, besides=(listed.target, listed.group))
        files = [paths[row] for row in listed.examples.inputs]
        variables = listed.variables(config)
        examples = replace(listed.examples, inputs=np.arange(len(files)))
    shapes, digests = np.empty((len(files), 3), np.int64), np.empty((len(files), 32), np.uint8)
    with progress.task("reading") as show:
        for index, file in enumerate(files):
            show(index / len(files))
            shapes[index] = shape_of(file)
            with file.open("rb") as content:
                digests[index] = np.frombuffer(hashlib.file_digest(content, "sha256").digest(), np.uint8)
    return _Listing(files, examples, digests, shapes, variables, caveats)


def _from_folders(path: Path, config: ImagesConfig) -> tuple[list[Path], RawExamples, int]:
    """Return the files, their labels, and the number of files that are no images or are in no class's folder."""
    if config.group is not None:
        raise InputError(say("{dataset.group} needs a column."), "Name a CSV of paths, labels and groups.")
    folders = [entry for entry in path.iterdir() if entry.is_dir() and not is_hidden(entry.name)]
    if len(folders) > MAX_CLASSES:
        raise InputError(f"{path} has more than the limit of {MAX_CLASSES:,} classes. Merge some.")
    images, strays = images_under(path)
    files = [file for file in images if file.parent != path]
    labels = [unicodedata.normalize("NFC", file.relative_to(path).parts[0]) for file in files]
    names = set(labels)
    for folder in folders:
        is_class = unicodedata.normalize("NFC", folder.name) in names
        if not is_class and any(not is_hidden(entry.name) for entry in folder.iterdir()):
            log.warning("The folder %s holds no images, so it is no class", folder.name)
    if not files:
        raise InputError(
            f"{path} has no folders of images. Put each class in one, or name a CSV of paths and labels."
        )
    others = strays + len(images) - len(files)
    found = f"{len(files)} images in {len(names)} folders"
    log.info("Read %s: %s; %d other files are ignored", path.name, found, others)
    return files, RawExamples(np.arange(len(files)), np.array(labels)), others


def listed_files(table: Table, path: Path, besides: tuple[str | None, ...] = ()) -> list[Path]:
    """Return the paths in the first column of image paths. Relative ones start from the table's folder."""
    for name, column in zip(table.names, table.columns, strict=True):
        texts = [text.strip() for text in cells.as_text(column).fill_null("").to_pylist()]
        are_images = [Path(text).suffix.lower() in SUFFIXES for text in texts[:100]]
        if name not in besides and sum(are_images) > len(are_images) / 2:
            return [path.parent / text.replace("\\", "/") for text in texts]
    raise InputError(
        "no column besides the target holds paths of images. Add one.", say("Or set {dataset.target}.")
    )


@dataclass(frozen=True)
class _Images:
    train: _Listing
    test: _Listing | None
    config: ImagesConfig
    progress: Progress

    def sha256(self) -> str:
        return hash_arrays(*(listing.digests for listing in (self.train, self.test) if listing))

    def train_sha256(self) -> str:
        return hash_arrays(self.train.digests)

    def rows_sha256(self, rows: Array) -> str:
        return hash_arrays(self.train.digests[rows])

    def encode(
        self, train: Array, test: Array | None, prior: PriorRows | None, like: DataSchema | None
    ) -> Encoded:
        shape: tuple[int, ...]
        if like and len(like.input_shape) == 3:
            shape = like.input_shape
        else:
            assert prior
            shape = self._shape(self.train.shapes[prior.rows])
        log.info(
            "  Images become %s, %d×%d (dataset.image_size)", "grey" if shape[0] == 1 else "RGB", *shape[1:]
        )
        test_pixels = self.pixels(self.test, test, shape) if self.test and test is not None else None
        variables = [each.take(train) for each in self.train.variables]
        return Encoded(self.pixels(self.train, train, shape), test_pixels, variables=variables)

    def pixels(self, listing: _Listing, rows: Array, shape: tuple[int, ...]) -> Array:
        files = [listing.files[row] for row in rows]
        pixels = decode_with_cache(files, listing.digests[rows], shape, self.config, self.progress)
        if listing is self.train and self.config.pixel_range is None and pixels[:1000].max() <= _NEARLY_BLACK:
            raise InputError(
                "The images are nearly black, as 12-bit data is in a 16-bit file.",
                say("Say which values are black and white, as in {dataset.pixel_range=[0,4095]}."),
            )
        return pixels

    def _shape(self, prior_shapes: Array) -> tuple[int, ...]:
        """Return a shape that has colour if any image has, and the median size unless that is large."""
        channels = int(prior_shapes[:, 0].max())
        if side := self.config.image_size:
            return channels, side, side
        size = np.median(prior_shapes[:, 1:], axis=0)
        return channels, *(
            max(1, round(side * min(1, _LONGEST_AUTOMATIC_SIDE / size.max()))) for side in size.tolist()
        )
