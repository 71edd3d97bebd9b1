"""Runs the network in this folder, without pbb. With no FILE, it checks itself against examples.json.

It prints a line for each example, in order: a label, a number, or nothing if the model gives no answer. It takes one
strict form of input, for which its answers are those of `pbb predict`, and refuses any other. If the exit status is not
0, it stopped early, and has printed answers for only the first examples.

Unlike `pbb predict`, it does not look for inputs that are unlike the training data, for which the certificate in
certificate.html does not hold. It needs NumPy, safetensors or (with model.onnx) onnxruntime, Pillow for images, and
tokenizers if there is an encoder.onnx.
"""

import argparse
import csv
import functools
import io
import itertools
import json
import math
import os
import re
import struct
import sys
import unicodedata
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

Json = dict[str, Any]
Layer = Callable[[Any], Any]  # from a batch of rows to their outputs
Row = tuple[int, list[str]]  # a line's number and its cells

FOLDER = Path(__file__).parent
CELLS_PER_BATCH, VALUES_PER_BATCH, ROWS_PER_PIECE = 1 << 16, 1 << 20, 256
LARGEST_INPUT = 1e3  # of a blend, after scaling, so that no score overflows
ABSENT = -25.0  # the log-probability of a class that the prior set did not have
VOTE_FLOOR = 0.02  # keeps the logarithm of a forest's vote finite


# Texts. pbb reads its own with these functions too.

BUCKETS, BITS = 4096, 16  # for each of the two kinds of n-gram; so many buckets share one raw input
NGRAM_INPUTS = 2 * BUCKETS // BITS
LONGEST_TEXT = 10_000  # characters, of which n-grams are taken
TEXT_LENGTH = 5.0  # of a text's vector after scaling, so that it counts about as much as 25 columns
TEXTS_AT_ONCE, TOKENS_AT_ONCE = 512, 1024
TOKENIZER, ENCODER = "tokenizer.json", "encoder.onnx"


def tidy(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).split())


def folded(text: str) -> str:
    """Return the one spelling of all the texts that differ only in case or spacing."""
    return tidy(unicodedata.normalize("NFKC", text).upper().casefold())


def mixed(numbers: Any) -> Any:
    """Return a hash of each uint64, by the last steps of SplitMix64."""
    numbers = (numbers ^ numbers >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    numbers = (numbers ^ numbers >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return numbers ^ numbers >> np.uint64(31)


def ngram_bits(texts: Sequence[str]) -> Any:
    """Return which buckets each text's n-grams fall into, with the shape texts × 2 × `BUCKETS`.

    The first kind are words and pairs of words. The second are runs of 3 and 4 characters with no space inside.
    """
    spaced = [f" {folded(text[:LONGEST_TEXT])} " for text in texts]
    letters = np.frombuffer("".join(spaced).encode("utf-32-le", "replace"), "<U1")
    codes, owners = letters.view("<u4").astype(np.uint64), np.arange(len(texts)).repeat([*map(len, spaced)])
    bits = np.zeros((len(texts), 2, BUCKETS), bool)

    def note(kind: int, rows: Any, hashes: Any) -> None:
        bits[rows, kind, (hashes % np.uint64(BUCKETS)).astype(np.intp)] = True

    is_letter = np.char.isalnum(letters)
    places, begins = np.flatnonzero(is_letter), np.flatnonzero(is_letter[1:] & ~is_letter[:-1]) + 1
    if len(places):
        firsts = np.searchsorted(places, begins)
        within = places - begins.repeat(np.diff(firsts, append=len(places)))
        words = np.add.reduceat(mixed(codes[places] << np.uint64(32) | within.astype(np.uint64)), firsts)
        rows = owners[begins]
        note(0, rows, words)
        is_pair = rows[1:] == rows[:-1]
        note(0, rows[1:][is_pair], mixed(mixed(words[:-1]) + words[1:])[is_pair])
    runs, is_whole = mixed(mixed(codes[:-1]) + codes[1:]), np.ones(len(codes) - 1, bool)
    for size in (3, 4):
        runs, is_whole = mixed(runs[:-1] + codes[size - 1 :]), is_whole[:-1] & (codes[size - 2 : -1] != 32)
        note(1, owners[: len(runs)][is_whole], runs[is_whole])
    return bits


def read_texts(texts: Sequence[str], tokenizer: Any) -> tuple[Any, int]:
    """Return each text's raw inputs, and how many texts were cut short.

    With no tokenizer they are the bits of its n-grams. Otherwise they are its tokens' ids plus 1, and then zeros.
    """
    if tokenizer is None:
        packed = np.packbits(ngram_bits(texts).reshape(len(texts), -1), axis=1, bitorder="little")
        return packed.view("<u2"), sum(len(text) > LONGEST_TEXT for text in texts)
    encodings = tokenizer.encode_batch(list(map(tidy, texts)))
    tokens = np.full((len(texts), tokenizer.truncation["max_length"]), -1)
    for row, encoding in zip(tokens, encodings, strict=True):
        row[: len(encoding)] = encoding.ids
    return tokens + 1, sum(bool(encoding.overflowing) for encoding in encodings)


@functools.cache
def open_tokenizer(content: bytes, most_tokens: int) -> Any:
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_buffer(content)
    tokenizer.no_padding()
    tokenizer.enable_truncation(most_tokens)
    return tokenizer


def by_length(tokens: Any, at_once: int = TOKENS_AT_ONCE) -> Iterator[tuple[Any, int]]:
    """Yield the rows of each batch, and its length. Texts of like length go together, so that little is padding."""
    lengths = ((tokens > 0) * np.arange(1, tokens.shape[1] + 1)).max(1).clip(2)
    order = np.argsort(-lengths, kind="stable")
    while len(order):
        longest = int(lengths[order[0]])
        rows, order = np.split(order, [max(1, at_once // longest)])
        yield rows, longest


def embeddings(tokens: Any, encoder: Layer) -> Any:
    """Return an embedding for each row of tokens. `encoder` takes a batch of them, of any length."""
    batches = list(by_length(tokens))
    found = np.concatenate([encoder(tokens[rows, :longest].astype(np.int64)) for rows, longest in batches])
    return found[np.argsort(np.concatenate([rows for rows, _ in batches]))]


def embedded(rows: Any, columns: int, most_tokens: int, embed: Layer) -> Any:
    """Return raw rows with embeddings in place of the tokens, which follow the first `columns` inputs."""
    found = embed(rows[:, columns:].reshape(-1, most_tokens))
    return np.hstack([rows[:, :columns], found.reshape(len(rows), -1)], dtype=np.float32)


def open_encoder(graph: bytes) -> Layer:
    """Return the function from rows of tokens to their embeddings."""
    import onnxruntime

    session = onnxruntime.InferenceSession(graph, providers=["CPUExecutionProvider"])
    return functools.partial(embeddings, encoder=lambda tokens: session.run(None, {"tokens": tokens})[0])


@functools.cache
def own_encoder(most_tokens: int) -> tuple[Any, Layer]:
    tokenizer = open_tokenizer((FOLDER / TOKENIZER).read_bytes(), most_tokens)
    return tokenizer, open_encoder((FOLDER / ENCODER).read_bytes())


def with_texts(inputs: Sequence[Any], cells: Json, table: Json) -> Any:
    """Return the network's inputs: those of the columns, and then the n-grams or the embedding of each text."""
    encoder, parts = table.get("encoder"), [np.stack(inputs, axis=1)]
    tokenizer, embed = own_encoder(encoder["tokens"]) if encoder else (None, np.asarray)
    for name in (column["name"] for column in table["columns"] if column["kind"] == "text"):
        texts = ["" if cell in table["missing"] else cell for cell in cells[name]]
        raw, cut = read_texts(texts, tokenizer)
        parts.append(embed(raw))
        if cut:
            print(f"Column {name}: {cut} of {len(texts)} texts are cut short.", file=sys.stderr)
    return np.hstack(parts)


# Tables. A column is converted a batch at a time, and raises a ValueError if any of its cells is not plain.

CLOCK = r"\d\d:\d\d(?::\d\d(?:\.\d{1,9})?)?(?:Z|[-+]\d\d:\d\d)?"
ISO_DATES = re.compile(rf"(?:(?!0000)\d{{4}}-\d\d-\d\d(?:[T ]{CLOCK})?,)*", re.ASCII)
LIKE_THOUSANDS = re.compile(r",[-+]?[1-9]\d{0,2}\.\d{3}[,eE]")
LIKE_A_DATE = re.compile(
    r"\d+[-/.] ?\d\d?[-/.] ?\d|(19|20)\d\d[-/]\d\d\b"
    r"|(\d+[-/. ]+)?(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[-/., ]+\d"
)
TOTALS = re.compile(r"(grand )?(totals?|sum|summe|gesamt|mean|average):?", re.IGNORECASE)


def features_of(table: Json) -> list[Json]:
    return [column for column in table["columns"] if column["kind"] in ("number", "date", "category", "text")]


def has_texts(table: Json) -> bool:
    return any(column["kind"] == "text" for column in table["columns"])


def read_numbers(cells: Sequence[str], column: Json, missing: Sequence[str]) -> Any:
    if column["decimal"] == "," and LIKE_THOUSANDS.search(f",{','.join(cells)},"):
        raise ValueError("may mean thousands, since the training file had decimal commas. Add a closing 0")
    with suppress(ValueError):
        numbers = np.fromiter(map(float, cells), float)
        is_plain = re.fullmatch("[-+.0-9eE]*", "".join(cells))  # float() also takes inf and 1_000
        if is_plain and (np.abs(numbers) < np.finfo(np.float32).max).all():
            stand_ins = [float(text) for text in missing if re.fullmatch(r"-?\d+(\.\d+)?", text)]
            return np.where(np.isin(numbers, stand_ins), np.nan, numbers - column["offset"])
    raise ValueError("is no plain number, such as -1234.5")


def read_dates(cells: Sequence[str], column: Json) -> Any:
    with suppress(ValueError), warnings.catch_warnings(action="ignore"):  # NumPy warns that it turns to UTC
        moments = np.array(cells, "datetime64[us]")
        if ISO_DATES.fullmatch(",".join([*cells, ""])):
            days = (moments - np.datetime64(column["origin"])) / np.timedelta64(1, "D")
            return np.where(np.isin(np.array(cells, "U4"), ["0001", "9999"]), np.nan, days)  # for "never"
    raise ValueError("is no date such as 2024-12-31 or 2024-12-31T23:59:00Z")


@functools.lru_cache(maxsize=1 << 14)
def spelling(text: str) -> str:
    """Return the text as the categories in export.json are spelt."""
    text = re.sub(r"^(-?[0-9]+)[.,]00?$", r"\1", unicodedata.normalize("NFC", text))
    return unicodedata.normalize("NFKC", text.replace("İ", "i").replace("Σ", "σ").lower().rstrip("."))


@functools.lru_cache(maxsize=1 << 14)
def likeness(category: str) -> str:
    """Return a key that any two spellings of one value share, as 0.5 and 50% do. It only ever leads to a refusal."""
    folded = unicodedata.normalize("NFKC", category.casefold().replace("\u0307", ""))  # the dot of İ
    text = " ".join(folded.split()).rstrip(".")
    with suppress(ValueError):
        return f"{float(text.rstrip('%').replace(',', '.')) / (100 if '%' in text else 1) + 0:.15g}"
    if time := re.fullmatch(r"0?(\d+:\d\d)(:[\d.]+)?", text):
        return time[1]
    return "any date" if LIKE_A_DATE.match(text) else text


def read_categories(cells: Sequence[str], known: Sequence[str], missing: Sequence[str]) -> Any:
    """Return each cell's position among the `known` categories, or -1 if it is like none of them."""
    positions, codes = dict(zip(known, itertools.count())), {}
    alike = dict(zip(map(likeness, known), known, strict=True))
    for cell in set(cells):
        category = "" if cell in missing else spelling(cell)
        if category not in positions and likeness(category) in alike:
            raise ValueError(f"may be another spelling of a category, such as {alike[likeness(category)]!r}")
        codes[cell] = positions.get(category, -1)
    return np.fromiter(map(codes.__getitem__, cells), float)


def read_column(cells: Sequence[str], column: Json, missing: Sequence[str]) -> Any:
    if column["kind"] == "category":
        return read_categories(cells, column["categories"], missing)
    if column["kind"] == "text":  # only `pbb predict` looks at a text's length
        return np.zeros(len(cells))
    is_gap = np.fromiter(map({*missing, *column["stand_ins"]}.__contains__, cells), bool)
    present, values = list(itertools.compress(cells, (~is_gap).tolist())), np.full(len(cells), np.nan)
    values[~is_gap] = (
        read_dates(present, column) if column["origin"] else read_numbers(present, column, missing)
    )
    return values


def from_rows(rows: Sequence[Row], names: Sequence[str], table: Json) -> Any:
    """Return the network's inputs. If a column is refused, its cells are tried one by one to find the line."""
    lines, cells = zip(*rows, strict=True)
    columns, inputs = dict(zip(names, zip(*cells, strict=True), strict=True)), []
    for column in features_of(table):
        try:
            inputs.append(read_column(columns[column["name"]], column, table["missing"]))
        except ValueError:
            for line, cell in zip(lines, columns[column["name"]], strict=True):
                try:
                    read_column([cell], column, table["missing"])
                except ValueError as error:
                    raise ValueError(f"line {line}, column {column['name']}: {cell!r:.60} {error}") from None
            raise
    return with_texts(inputs, columns, table)


def rows_in(path: Path, form: Json) -> Iterator[Row]:
    """Yield the rows that are not blank, with their cells trimmed. A header is the first."""
    categories = (text for column in form["table"]["columns"] for text in column["categories"])
    known = {*map(spelling, form["classes"]), *categories}  # of which one may be a word such as "average"
    has_prose = has_texts(form["table"])  # whose cells may say anything
    csv.field_size_limit(1 << 22)
    with path.open(encoding="utf-8-sig") as file:
        reader, first, end = csv.reader(file, skipinitialspace=True, strict=True), None, 0
        try:
            for row in reader:
                line, end, cells = end + 1, reader.line_num, list(map(str.strip, row))
                if not (word := next(filter(None, cells), None)):
                    continue
                if first and len(cells) != len(first):
                    raise ValueError(f"line {line} has {len(cells)} cell(s), and the first has {len(first)}")
                if end > line and not has_prose and "".join(cells).count(",") >= len(cells) - 1:
                    raise ValueError(
                        f"a stray quote in line {line} may have swallowed the rows up to line {end}"
                    )
                if cells == first and form["table"]["has_header"]:
                    raise ValueError(f"line {line} repeats the header")
                if first and not has_prose and TOTALS.fullmatch(word) and spelling(word) not in known:
                    raise ValueError(f"line {line} starts with {word!r}, so it may hold totals")
                first = first or cells
                yield line, cells
        except csv.Error as error:
            raise ValueError(f"line {end + 1} is not valid CSV: {error}") from None
        except UnicodeDecodeError as error:
            line = reader.line_num + error.object.count(b"\n", 0, error.start) + 1
            raise ValueError(f"line {line} is not UTF-8 text") from None


def names_in_header(header: Row, table: Json) -> list[str]:
    line, cells = header
    names = [unicodedata.normalize("NFC", " ".join(cell.split())) for cell in cells]
    for name in (column["name"] for column in features_of(table)):
        if names.count(name) != 1:
            raise ValueError(
                f"line {line} must name the column {name!r} once, between commas, but is {','.join(cells)!r:.80}"
            )
    return names


def names_by_position(rows: Sequence[Row], table: Json) -> list[str]:
    """Return the training file's columns, with or without its target."""
    (line, first), columns = rows[0], table["columns"]
    if len(first) != len(columns):
        columns = [column for column in columns if column["kind"] != "target"]
    if len(first) != len(columns):
        raise ValueError(f"line {line} has {len(first)} cell(s), and should have {len(columns)}, or one more")
    for edge in (0, -1):
        if columns[edge]["kind"] != "target" and not any(cells[edge] for _, cells in rows):
            raise ValueError(
                f"column {columns[edge]['name']} is empty, as if a spare comma had shifted the others"
            )
    return [column["name"] for column in columns]


def from_csv(path: Path, form: Json) -> Iterator[Any]:
    table, rows = form["table"], rows_in(path, form)
    names = names_in_header(next(rows, (1, [])), table) if table["has_header"] else None
    features, count = features_of(table), 0
    unknown = np.zeros(len(features), int)
    size = TEXTS_AT_ONCE if has_texts(table) else max(64, CELLS_PER_BATCH // len(names or table["columns"]))
    while batch := list(itertools.islice(rows, size)):
        names = names or names_by_position(batch, table)
        yield (inputs := from_rows(batch, names, table))
        unknown, count = unknown + (inputs[:, : len(features)] < 0).sum(0), count + len(batch)
    if not count:
        raise ValueError("it has no rows")
    for column, total in zip(features, unknown, strict=True):
        if column["kind"] == "category" and total:
            print(f"Column {column['name']}: {total} of {count} values are unknown.", file=sys.stderr)


# Arrays.


@functools.cache
def result_of_run() -> Json:
    return json.loads((FOLDER / "run" / "result.json").read_bytes())


def in_batches(examples: Any, form: Json) -> Iterator[Any]:
    size = max(1, VALUES_PER_BATCH // math.prod(form["input_shape"]))
    return (examples[start : start + size] for start in range(0, len(examples), size))


def from_npy(path: Path, form: Json) -> Iterator[Any]:
    array, shape = np.lib.format.open_memmap(path, mode="r"), tuple(form["input_shape"])
    if not (array.ndim and array.size) or shape not in (array.shape[1:], (1, *array.shape[1:])):
        raise ValueError(
            f"its shape is {array.shape}, and each example must have {shape}, with any channels first"
        )
    if len(shape) == 3 and shape[0] > 1 and len(set(shape)) == 1:
        raise ValueError(f"the channels of the shape {shape} could come first or last")
    if array.dtype.kind not in "buif":
        raise ValueError(f"it holds {array.dtype}, and must hold numbers")
    require_usual_size(array, form)
    return (batch.reshape(-1, *shape) for batch in in_batches(array, form))


def require_usual_size(array: Any, form: Json) -> None:
    """Refuse gaps, and values on another scale, such as pixels from 0 to 1 where the network learnt from 0 to 255."""
    profile = result_of_run().get("profile")
    usual = max(map(abs, (*profile["low"], *profile["high"]))) if profile else form["unit"]
    largest, far, done = 0.0, 0, 0
    for batch in in_batches(array, form):
        sizes = np.abs(batch.astype(np.float32)).reshape(len(batch), -1)
        if not (is_finite := np.isfinite(sizes).all(1)).all():
            raise ValueError(f"x[{done + is_finite.argmin()}] has a missing or infinite value")
        largest = max(largest, sizes.max())
        far += (sizes.mean(1) > 10 * usual).sum()
        done += len(batch)
    is_small = (form["unit"] > 1 or usual > 10) and array.dtype != np.uint8 and 0 < largest <= 1
    if is_small or (profile and usual and far > len(array) / 2):
        raise ValueError(
            f"its values reach {largest:.3g}, and the network learnt from ones of about {usual:.3g}. Give it raw "
            "values, scaled as its training data was"
        )


# Images. pbb finds and decodes its own with these functions too.

IMAGE_FORMATS = {  # by name, since Pillow hands some other formats to outside programs
    "JPEG": ".jpg .jpeg .jfif .jpe",
    "PNG": ".png",
    "TIFF": ".tif .tiff",
    "BMP": ".bmp",
    "GIF": ".gif",
    "WEBP": ".webp",
    "PPM": ".ppm .pgm .pbm .pnm",
    "AVIF": ".avif",
}
SUFFIXES = frozenset(" ".join(IMAGE_FORMATS.values()).split())
UNREADABLE = (".heic", ".heif", ".jp2", ".jxl", ".dcm", ".svg", ".cr2", ".nef", ".dng", ".tga", ".exr")
MAX_PIXELS = 120_000_000
BACKDROP = (128, 128, 128, 255)  # both black and white drawings show on it
BAD_EXIF = (SyntaxError, ValueError, TypeError, AttributeError, struct.error)  # the picture may still be good


class PixelRangeError(Exception):
    """An image that is deeper than 8 bits has values beyond black or white."""


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "@eaDir")


def is_image(file: Path) -> bool:
    return file.suffix.lower() in (*SUFFIXES, *UNREADABLE) and not is_hidden(file.name)


def files_under(folder: Path) -> Iterator[Path]:
    """Yield the files at any depth, except in hidden folders, in the order of their paths."""
    seen = set()

    def walk(folder: Path) -> Iterator[Path]:
        if (real := folder.resolve()) not in seen:  # a link may lead back up the tree
            seen.add(real)
            for name in sorted(entry.name for entry in os.scandir(folder)):
                if not (path := folder / name).is_dir():
                    yield path
                elif not is_hidden(name):
                    yield from walk(path)

    return walk(folder)


@contextmanager
def open_image(path: Path) -> Iterator[Any]:
    """Yield an image of which only the header has been read."""
    from PIL import Image

    Image.init()
    with (
        warnings.catch_warnings(action="ignore"),
        path.open("rb") as file,  # given a name, Pillow maps the file and garbles a turned TIFF
        Image.open(file, formats=[name for name in IMAGE_FORMATS if name in Image.OPEN]) as image,
    ):
        if image.width * image.height > MAX_PIXELS:
            raise Image.DecompressionBombError(f"it is over the limit of {MAX_PIXELS:,} pixels")
        yield image


def is_deep(image: Any) -> bool:
    return bool(image.mode.startswith(("I", "F")))


def pixels_of(image: Any, shape: Sequence[int], pixel_range: Sequence[float] | None) -> Any:
    """Return an image's uint8 pixels, stretched to `shape`. `pixel_range` is black and white in a deep image."""
    from PIL import Image, ImageOps

    channels, height, width = shape
    image.draft(None, (2 * max(height, width),) * 2)  # a JPEG decodes far faster at a fraction of its size
    image.load()
    with suppress(*BAD_EXIF):  # in place, it is turned before any other tag is looked at
        ImageOps.exif_transpose(image, in_place=True)
    if is_deep(image):  # convert() would clip it, not scale it
        black, white = pixel_range or (0, 1 if image.mode == "F" else 65535)
        values = np.nan_to_num(np.asarray(image, np.float32))
        if pixel_range is None and not 0 <= values.min() <= values.max() <= white:
            raise PixelRangeError(f"has values from {values.min():g} to {values.max():g}")
        image = Image.fromarray(
            ((values - black) * (255 / (white - black))).clip(0, 255).round().astype(np.uint8)
        )
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, BACKDROP), image.convert("RGBA"))
    image = image.convert("L" if channels == 1 else "RGB").resize((width, height), Image.Resampling.BICUBIC)
    return np.asarray(image).reshape(height, width, channels).transpose(2, 0, 1)


def takes_images(form: Json) -> bool:
    return len(form["input_shape"]) == 3 and form["unit"] != 1


def read_image(path: Path, form: Json) -> Any:
    if path.suffix.lower() not in SUFFIXES:
        raise ValueError(f"{path} is not named as an image in one of the formats {', '.join(IMAGE_FORMATS)}")
    try:
        with open_image(path) as image:
            pixel_range = result_of_run()["config"]["dataset"].get("pixel_range") if is_deep(image) else None
            return pixels_of(image, form["input_shape"], pixel_range) * (form["unit"] / 255)
    except PixelRangeError as error:
        raise ValueError(f"{path} {error}, beyond black or white") from None
    except Exception as error:  # Pillow's errors share no base class
        raise ValueError(f"{path} cannot be read ({error})") from None


def from_images(path: Path, form: Json) -> Iterator[Any]:
    if not (files := list(filter(is_image, files_under(path))) if path.is_dir() else [path]):
        raise ValueError("it holds no images")
    return (np.stack([read_image(file, form) for file in batch]) for batch in in_batches(files, form))


# The network. Each function here takes a layer's own tensors, and returns the function that applies it to a batch.
# pbb runs these too, to certify and to predict with any network that they cover.


def within(tensors: Json, name: str) -> Json:
    return {
        key.removeprefix(f"{name}."): value for key, value in tensors.items() if key.startswith(f"{name}.")
    }


def weighted_ngrams(x: Any, idf: Any) -> Any:
    """Return the rows' last inputs as bits, times `idf`. Each kind of n-gram is brought to one length."""
    packed = x[:, -idf.size // BITS :].astype("<u2", order="C").view(np.uint8)
    values = np.unpackbits(packed, axis=1, bitorder="little").reshape(len(x), *idf.shape) * idf
    values *= TEXT_LENGTH / np.sqrt(2 * np.einsum("rkb,rkb->rk", values, values).clip(1))[..., None]
    return values.reshape(len(x), -1)


def table_input(own: Json) -> Layer:
    def apply(x: Any) -> Any:
        numbers = np.arcsinh(((x[:, own["numbers"]] - own["centre"]) / own["spread"]).clip(-1e18, 1e18))
        flags = [np.isnan(x[:, own["gaps"]]), x.take(own["owners"], 1) == own["codes"]]
        texts = [weighted_ngrams(x, own["idf"])] if "idf" in own else []
        if "text_centre" in own:
            texts = [(x[:, -len(own["text_centre"]) :] - own["text_centre"]) / own["text_spread"]]
        return np.hstack([np.where(np.isnan(numbers), 0, numbers), *flags, *texts])

    return apply


def linear(own: Json) -> Layer:
    return lambda x: x @ own["weight"].T + own.get("bias", 0)


def dense_network(own: Json) -> Layer:
    first, second, last = (linear({"weight": own[f"weight{at}"], "bias": own[f"bias{at}"]}) for at in "123")
    return lambda x: last(np.maximum(second(np.maximum(first(x), 0)), 0))


def similarities(x: Any, points: Any, gamma: Any) -> Any:
    """Return exp(−gamma · ‖row − point‖²) for each pair. The square's three terms nearly cancel, so give float64."""
    exponents = (2 * gamma * x) @ points.T
    exponents -= gamma * np.einsum("rc,rc->r", x, x)[:, None]
    exponents -= gamma * np.einsum("pc,pc->p", points, points)
    return np.exp(exponents, out=exponents)


def kernel_machine(own: Json) -> Layer:
    points = own["points"].astype(float)

    def apply(x: Any) -> Any:
        rows = x[:, : points.shape[1]].astype(float)  # it takes no n-grams, which are the last inputs
        return similarities(rows, points, own["gamma"]) @ own["coefficients"] + own["bias"]

    return apply


def trees(own: Json) -> Layer:
    """The scores are the sum of the leaves that a row reaches. The nodes of all trees are numbered together.

    A leaf is its own child, so every row takes `depth` steps. A leaf holds either every score, or just one. In that
    case the trees take the scores in turn.
    """
    # Node i has the places 2i and 2i + 1, which lead to its left and its right child.
    children = 2 * np.stack([own["left"], own["right"]], axis=1).astype(np.intp).ravel()
    features, thresholds = own["features"].astype(np.intp).repeat(2), own["thresholds"].repeat(2)
    roots, scores = 2 * own["roots"].astype(np.intp)[:, None], len(own["bias"])

    def apply(x: Any) -> Any:
        places, row_starts = roots.repeat(len(x), 1), x.shape[1] * np.arange(len(x))
        for _ in range(int(own["depth"])):  # no index needs wrapping, but that is NumPy's fastest mode
            cells = features.take(places, mode="wrap")
            cells += row_starts
            places += x.take(cells, mode="wrap") > thresholds.take(places, mode="wrap")
            places = children.take(places, mode="wrap")
        leaves = own["values"].take(places >> 1, 0)  # trees × rows × values
        totals = leaves.reshape(-1, scores // leaves.shape[2], *leaves.shape[1:]).sum(0)
        return np.hstack(list(totals)) + own["bias"]

    return apply


def forest(own: Json) -> Layer:
    """For classes, the trees' sum is each one's share of the vote, and the score is its logarithm."""
    votes = trees(own)
    return votes if len(own["bias"]) == 1 else lambda x: np.log(votes(x) + VOTE_FLOOR)


MEMBERS = {
    "linear": linear,
    "kernel": kernel_machine,
    "boosting": trees,
    "forest": forest,
    "network": dense_network,
}


def tamed(x: Any) -> Any:
    """Return the rows flattened, with NaN as 0 and every value within ±1000."""
    x = x.reshape(len(x), -1).clip(-LARGEST_INPUT, LARGEST_INPUT)
    x[np.isnan(x)] = 0
    return x


def blend(own: Json) -> Layer:
    """This is method=auto's model: bias + Σ weight · a member's scores. For classes, it gives log-probabilities.

    `columns` says which score each output takes. One past the last stands for a class that the prior set lacked.
    """
    members = [kind(part) for name, kind in MEMBERS.items() if (part := within(own, f"members.{name}"))]

    def apply(x: Any) -> Any:
        x, total = tamed(x), np.tile(own["bias"], (len(x), 1))
        for weight, member in zip(own["weights"], members, strict=True):
            total += weight * member(x)
        if len(own["columns"]) == 1:
            return total
        total -= np.logaddexp.reduce(total, axis=1, keepdims=True)
        return np.hstack([total, np.full((len(x), 1), ABSENT, np.float32)])[:, own["columns"]]

    return apply


def decision(own: Json) -> Layer:
    """The largest of its outputs follows the threshold. Any extra column stands for no answer."""

    def apply(logits: Any) -> Any:
        scores = logits - logits.max(1, keepdims=True)
        likeliest = 1 / np.exp(scores).sum(1, keepdims=True)
        if "log_odds" in own:
            others = scores[:, ~own["is_positive"]]
            crowd = np.log(np.exp(others - others.max(1, keepdims=True)).sum(1, keepdims=True))
            scores = np.where(own["is_positive"], scores - crowd - own["log_odds"], scores)
        if "least" in own:
            scores = np.hstack([scores, scores.max(1, keepdims=True) + (own["least"] - likeliest)])
        return scores

    return apply


LAYERS: dict[str, Callable[[Json], Layer]] = {
    "TableInput": table_input,
    "Standardise": lambda own: lambda x: (x - own["mean"]) / own["std"],
    "Linear": linear,
    "ReLU": lambda own: lambda x: np.maximum(x, 0),
    "Flatten": lambda own: lambda x: x.reshape(len(x), -1),
    "Dropout": lambda own: lambda x: x,
    "Identity": lambda own: lambda x: x,
    "Blend": blend,
    "Rescale": lambda own: lambda x: own["centre"] + own["spread"] * x,
    "Decision": decision,
}


def unknown_layers(layers: dict[str, str]) -> list[str]:
    """Return the names of the layers that NumPy cannot run. `layers` is as in export.json."""
    return [name for name, layer in layers.items() if layer.partition("(")[0] not in LAYERS]


def chained(layers: dict[str, str], tensors: Json) -> Layer:
    for name in unknown_layers(layers):
        raise NotImplementedError(f"the layer {name} needs model.onnx, so export the run again with --onnx")
    steps = [LAYERS[layer.partition("(")[0]](within(tensors, name)) for name, layer in layers.items()]

    def apply(x: Any) -> Any:
        with np.errstate(all="ignore"):  # an output that is not finite is no answer
            for step in steps:
                x = step(x)
        return x

    return apply


def in_pieces(layer: Layer, inputs: Any, each: Callable[..., Iterable[Any]] = map) -> Any:
    """Return the outputs, a few rows at a time, since a row meets thousands of points or trees. `each` is a `map`."""
    pieces = (inputs[start : start + ROWS_PER_PIECE] for start in range(0, len(inputs), ROWS_PER_PIECE))
    return np.concatenate(list(each(lambda piece: layer(np.asarray(piece, np.float32)), pieces)))


def open_network(folder: Path, layers: dict[str, str]) -> Layer:
    """Return the function from raw inputs, which export.json describes, to the network's outputs."""
    if (folder / "model.onnx").exists():
        import onnxruntime

        session = onnxruntime.InferenceSession((folder / "model.onnx").read_bytes())
        return functools.partial(in_pieces, lambda x: session.run(None, {"inputs": x})[0])
    from safetensors.numpy import load_file

    return functools.partial(in_pieces, chained(layers, load_file(folder / "model.safetensors")))


# The command.


def describe_column(column: Json) -> str:
    if column["kind"] == "category":
        return f"a category, in any capitals. The model knows {', '.join(map(repr, column['categories']))}"
    if column["kind"] == "text":
        return "a text, in double quotes if it has a comma, a quote or a line break"
    if column["kind"] not in ("number", "date"):
        return "the target, which is ignored and may be left out" if column["kind"] == "target" else "ignored"
    words = "a date" if column["kind"] == "date" else "a number"
    if column["decimal"] == ",":
        words += ", with 1.234 written as 1.2340"
    return words + "".join(f", or {text!r} if missing" for text in column["stand_ins"])


def describe_input(form: Json) -> str:
    if not (table := form["table"]):
        words = (
            f"FILE is an .npy array of raw numbers, of shape N x {' x '.join(map(str, form['input_shape']))}."
        )
        if takes_images(form):
            words += (
                f" Its pixels run from 0 to {form['unit']:g}, with the channels first.\nOr it is an image of any size, "
                "or a folder, whose images at any depth are taken in the order of their paths."
            )
        return words
    columns = features_of(table) if table["has_header"] else table["columns"]
    header = "Its first line names these columns, in any order, and any others are ignored"
    layout = header if table["has_header"] else "It has no header, and has these columns in this order"
    lines = [
        "FILE is UTF-8 text with commas between its cells, and no titles, notes or totals. Blank rows are skipped.",
        f"{layout}:\n",
        *(f"  {column['name']}: {describe_column(column)}" for column in columns),
        "\nA number is plain, such as -1234.5 or 1e-3, with no units or thousands separators. "
        f"5% is written {0.05 if table['by_meaning'] else 5}.",
        "A date is 2024-12-31, with any time as in 2024-12-31T23:59:00 or 2024-12-31 23:59+01:00.",
        "Another category counts as unknown, but is refused if it may be a known one in another spelling.",
        f"A missing value is one of {', '.join(map(repr, table['missing']))}.",
    ]
    return "\n".join(lines)


def read_inputs(path: Path, form: Json) -> Iterator[Any]:
    if form["table"]:
        return from_csv(path, form)
    if path.suffix.lower() == ".npy":
        return from_npy(path, form)
    if not takes_images(form):
        raise ValueError("this network learnt from arrays, so give it an .npy file")
    return from_images(path, form)


def as_text(label: str) -> str:
    """Return a label on one line, with an apostrophe before anything that a spreadsheet would compute."""
    label = "".join(each if each.isprintable() else " " for each in unicodedata.normalize("NFC", label))
    is_number = re.fullmatch(r"-?[0-9]+(\.[0-9]+)?(e[-+]?[0-9]+)?", label)
    return f"'{label}" if label.lstrip().startswith(("=", "+", "-", "@")) and not is_number else label


def print_answers(outputs: Any, labels: Any) -> None:
    """`labels` ends with the empty text, which stands for no answer. In regression it has nothing else."""
    answers = labels[outputs.argmax(1)] if len(labels) > 1 else list(map(repr, outputs[:, 0].tolist()))
    print("\n".join(np.where(np.isfinite(outputs).all(1), answers, "").tolist()), flush=True)


def check_examples(network: Layer, form: Json) -> None:
    examples = json.loads((FOLDER / "examples.json").read_bytes())
    inputs = examples["inputs"]
    if table := form["table"]:  # its numbers have the training file's decimal marks
        cells = {name: [row[name] for row in inputs] for name in inputs[0]}
        columns = [
            read_column(
                [cell.replace(column["decimal"], ".") for cell in cells[column["name"]]],
                column | {"decimal": "."},
                table["missing"],
            )
            for column in features_of(table)
        ]
        inputs = with_texts(columns, cells, table)
    slack = 1e-3 * (form["target"]["spread"] if form["target"] else 1)
    if not np.allclose(network(inputs), examples["logits"], rtol=1e-3, atol=slack):
        sys.exit("The outputs are not those in examples.json.")
    print(f"The outputs are those of all {len(inputs)} examples in examples.json.")


def main() -> None:
    manifest = json.loads((FOLDER / "export.json").read_bytes())
    form = manifest["form"]
    parser = argparse.ArgumentParser(
        description=__doc__, epilog=describe_input(form), formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("files", nargs="*", type=Path, metavar="FILE")
    files = parser.parse_args().files
    network = open_network(FOLDER, manifest["layers"])
    labels = np.array([*map(as_text, form["classes"]), ""], object)
    for path in files:
        try:
            for inputs in read_inputs(path, form):
                print_answers(network(inputs), labels)
        except ValueError as error:
            sys.exit(
                f"Cannot use {path}: {error}. `{parser.prog} --help` says what this script takes, and `pbb predict` "
                "reads other files too."
            )
    if not files:
        check_examples(network, form)


if __name__ == "__main__":
    if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.isatty():
        sys.stdout.reconfigure(encoding="utf-8")  # Windows would use its code page, which lacks most letters
    try:
        main()
    except (ValueError, OSError, ImportError, NotImplementedError) as error:
        sys.exit(f"Cannot predict: {error}.")
