"""Runs the network in this folder, without pbb.

    python predict.py             checks this script and the network against examples.json
    python predict.py FILE...     prints a label or a number for each example, or an empty line for no answer

FILE is what the network was trained on: a UTF-8 CSV with no titles or totals, an .npy array with its channels first,
or 8-bit images. Blank rows are skipped. The script needs numpy, safetensors or (with model.onnx) onnxruntime, and
Pillow for images. It stops at a number or a date that it cannot read, and at an array on another scale. It counts the
categories that the network does not know. Unlike `pbb predict`, it notices nothing else that is unlike the training
data, for which the certificate in certificate.html does not hold.
"""

import csv
import functools
import io
import json
import re
import sys
import unicodedata
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np

Json = dict[str, Any]
DATE_FORMATS = {"day_first": "%d %m %Y", "month_first": "%m %d %Y", "year_first": "%y %m %d"}


def read_moment(text: str, order: str | None = None) -> datetime:
    if order and re.fullmatch(r"\d\d?[-/.]\d\d?[-/.]\d+", text):
        pattern = DATE_FORMATS[order] if text[-4:].isdigit() else DATE_FORMATS[order].replace("Y", "y")
        moment = datetime.strptime(re.sub(r"\D", " ", text), pattern)
        return moment.replace(year=moment.year - 100) if "y" in pattern and moment.year > 2039 else moment
    moment = datetime.fromisoformat(text)
    return moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment


def read_number(text: str, decimal: str) -> float:
    if (".,".replace(decimal, "")) in text:
        raise ValueError(f"{text!r} should have {decimal!r} as its decimal mark, and no thousands separator")
    return float(text.removesuffix("%").replace(",", "."))


def spelling(text: str) -> str:
    """Return the text as the categories in export.json are spelt."""
    text = re.sub(r"^(-?\d+)[.,]00?$", r"\1", unicodedata.normalize("NFC", text))
    return unicodedata.normalize("NFKC", text.replace("İ", "i").replace("Σ", "σ").lower().rstrip("."))


@functools.cache
def meaning(text: str) -> object:
    """Return a value that is equal for 0.50 and 50%, for 6:30 and 06:30:00, and for a day and its midnight."""
    text = " ".join(unicodedata.normalize("NFKC", text.casefold().replace("i\u0307", "i")).split())
    if number := re.fullmatch(
        r"([-+]?(?:\d+(?:\.\d*|,(?!\d{3}\b)\d+)?|\.\d+)(?:e[-+]?\d{1,3})?) ?(%?)", text
    ):
        return Decimal(number[1].replace(",", ".")) / (100 if number[2] else 1)
    if time := re.fullmatch(r"(\d\d?):(\d\d)(?::(\d\d)(?:\.0+)?)?", text):
        return tuple(int(part or 0) for part in time.groups())
    return re.sub(r"[t ]00:00(:00)?$", "", text)


@functools.cache
def read_category(text: str, known: tuple[str, ...]) -> int:
    """Return the position of the text itself, or else of the only one that means the same, or else -1."""
    if spelling(text) in known:
        return known.index(spelling(text))
    alike = [position for position, other in enumerate(known) if meaning(other) == meaning(spelling(text))]
    return alike[0] if len(alike) == 1 else -1


def read_cell(cell: str, column: Json, table: Json) -> float:
    text = "" if cell.strip() in table["missing"] else cell.strip()
    if column["kind"] == "category":
        return read_category(text, tuple(column["categories"]))
    if not text or text in column.get("stand_ins", ()):
        return np.nan
    if column["kind"] == "date":
        if re.search(r"\b(0001|9999)\b", re.split("[T ]", text)[0]):  # years that stand for "never"
            return np.nan
        return (read_moment(text, column["order"]) - read_moment(column["origin"])) / timedelta(days=1)
    number = read_number(text, column["decimal"])
    if f"{number:.15g}" in table["missing"] or not np.isfinite(number):
        return np.nan
    number /= 100 if text.endswith("%") and table.get("by_meaning") else 1
    return number - column.get("offset", 0)


def from_rows(rows: list[dict[str, str]], table: Json) -> Any:
    features = [column for column in table["columns"] if column["kind"] in ("number", "date", "category")]
    inputs = np.array(
        [[read_cell(row[column["name"]], column, table) for column in features] for row in rows]
    )
    for column, values in zip(features, inputs.T, strict=True):
        if column["kind"] == "category" and (unknown := (values < 0).sum()):
            print(f"Column {column['name']}: {unknown} of {len(rows)} values are unknown.", file=sys.stderr)
    return inputs


def from_csv(path: Path, table: Json) -> Any:
    with path.open(encoding="utf-8-sig", newline="") as file:
        delimiter = max(",;\t|", key=file.readline().count)
        file.seek(0)
        lines = list(csv.reader(file, delimiter=delimiter, skipinitialspace=True))
    lines = [line for line in lines if "".join(line).strip()]
    if table["has_header"]:
        names = distinct_names(lines.pop(0))
    else:  # by position, with or without the target, and without empty columns at either side
        used = [index for index, cells in enumerate(zip(*lines, strict=True)) if "".join(cells).strip()]
        lines = [line[used[0] : used[-1] + 1] for line in lines]
        is_whole = len(lines[0]) == len(table["columns"])
        names = [column["name"] for column in table["columns"] if is_whole or column["kind"] != "target"]
    if any(len(line) != len(names) for line in lines):
        raise ValueError(f"each row must have {len(names)} cells")
    return from_rows([dict(zip(names, line, strict=True)) for line in lines], table)


def distinct_names(header: list[str]) -> list[str]:
    """Return the header's names as export.json has them."""
    names: list[str] = []
    for position, cell in enumerate(header, 1):
        name = unicodedata.normalize("NFC", " ".join(cell.split())) or f"Unnamed: {position}"
        while name in names:
            name = f"{name} ({position})"
        names.append(name)
    return names


def from_image(path: Path, form: Json) -> Any:
    from PIL import Image, ImageOps

    channels, height, width = form["input_shape"]
    with Image.open(path) as opened:
        opened.draft(None, (2 * max(height, width),) * 2)
        image = ImageOps.exif_transpose(opened)
    if image.mode.startswith(("I", "F")):
        raise ValueError(f"{path} is deeper than 8 bits")
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, (128, 128, 128)), image.convert("RGBA"))
    image = image.convert("L" if channels == 1 else "RGB").resize((width, height), Image.Resampling.BICUBIC)
    return np.asarray(image).reshape(1, height, width, channels).transpose(0, 3, 1, 2) * (form["unit"] / 255)


def from_file(path: Path, form: Json, folder: Path) -> Any:
    if form["table"]:
        return from_csv(path, form["table"])
    if path.suffix.lower() != ".npy":
        if len(form["input_shape"]) != 3 or form["unit"] == 1:
            raise ValueError("this network learnt from arrays, so give it an .npy file")
        return from_image(path, form)
    array = np.load(path, allow_pickle=False)
    shape = tuple(form["input_shape"])
    if array.shape[1:] != shape and (1, *array.shape[1:]) != shape:
        raise ValueError(f"each example must have the shape {shape}, with any channels first")
    if len(shape) == 3 and shape[0] > 1 and len(set(shape)) == 1:
        raise ValueError(f"the channels of the shape {shape} could come first or last, so use pbb predict")
    if array.dtype.kind not in "buif" or not np.isfinite(array).all():
        raise ValueError(f"{path} must hold numbers, with none missing")
    require_usual_size(array, form, folder)
    return array.reshape(-1, *shape)


def require_usual_size(array: Any, form: Json, folder: Path) -> None:
    """Refuse values on another scale, such as pixels from 0 to 1 where the network learnt from 0 to 255."""
    profile = json.loads((folder / "run" / "result.json").read_bytes()).get("profile")
    usual = max(map(abs, (*profile["low"], *profile["high"]))) if profile else form["unit"]
    sizes = np.abs(array.astype(np.float32)).reshape(len(array), -1)
    is_small = (form["unit"] > 1 or usual > 10) and array.dtype != np.uint8 and 0 < sizes.max() <= 1
    if is_small or (profile and np.median(sizes.mean(1)) > 10 * usual > 0):
        raise ValueError(
            f"these values reach {sizes.max():.3g}, and the network learnt from ones of about {usual:.3g}. Give it "
            "raw values, scaled as its training data was"
        )


def decide(logits: Any, own: Json) -> Any:
    """Return scores whose largest column follows the threshold. Any extra column stands for no answer."""
    scores = logits - logits.max(1, keepdims=True)
    likeliest = 1 / np.exp(scores).sum(1, keepdims=True)
    if "log_odds" in own:
        others = scores[:, ~own["is_positive"]]
        crowd = np.log(np.exp(others - others.max(1, keepdims=True)).sum(1, keepdims=True))
        scores = np.where(own["is_positive"], scores - crowd - own["log_odds"], scores)
    if "least" in own:
        scores = np.hstack([scores, scores.max(1, keepdims=True) + (own["least"] - likeliest)])
    return scores


def within(tensors: Json, name: str) -> Json:
    return {
        key.removeprefix(f"{name}."): value for key, value in tensors.items() if key.startswith(f"{name}.")
    }


def member_scores(name: str, x: Any, own: Json) -> Any:
    """Return the scores of one learner in a blend."""
    if name == "linear":
        return x @ own["weight"].T + own["bias"]
    if name == "network":
        for layer in "12":
            x = np.maximum(x @ own[f"weight{layer}"].T + own[f"bias{layer}"], 0)
        return x @ own["weight3"].T + own["bias3"]
    if name == "kernel":
        x, points = x.astype(np.float64), own["points"].astype(np.float64)
        distances = (x * x).sum(1, keepdims=True) + (points * points).sum(1) - 2 * x @ points.T
        return np.exp(-own["gamma"] * distances) @ own["coefficients"] + own["bias"]
    nodes = np.tile(own["roots"], (len(x), 1))
    for _ in range(int(own["depth"])):  # a leaf is its own child
        is_above = np.take_along_axis(x, own["features"][nodes], 1) > own["thresholds"][nodes]
        nodes = np.where(is_above, own["right"][nodes], own["left"][nodes])
    total = own["values"][nodes].reshape(len(x), -1, len(own["bias"])).sum(1) + own["bias"]
    return np.log(total + 0.02) if name == "forest" and total.shape[1] > 1 else total


def blend(x: Any, own: Json) -> Any:
    """Return the outputs of method=auto's model: log-probabilities, or a standardised target."""
    x = np.nan_to_num(x).clip(-1e3, 1e3).reshape(len(x), -1)
    total = np.tile(own["bias"], (len(x), 1))
    members = [
        (name, tensors)
        for name in ("linear", "kernel", "boosting", "forest", "network")
        if (tensors := within(own, f"members.{name}"))
    ]
    for weight, (name, tensors) in zip(own["weights"], members, strict=True):
        total += weight * member_scores(name, x, tensors)
    if len(own["columns"]) == 1:
        return total
    total -= np.logaddexp.reduce(total, axis=1, keepdims=True)
    return np.hstack([total, np.full((len(x), 1), -25, np.float32)])[:, own["columns"]]


def in_batches(function: Any, x: Any) -> Any:
    """Apply a function to a few rows at a time, since a blend needs thousands of numbers for each."""
    return np.concatenate([function(x[start : start + 1024]) for start in range(0, len(x) or 1, 1024)])


def logits_of(inputs: Any, folder: Path, layers: dict[str, str]) -> Any:
    """Return the network's outputs for raw inputs, which export.json describes."""
    x = np.asarray(inputs, np.float32)
    if (folder / "model.onnx").exists():
        import onnxruntime

        session = onnxruntime.InferenceSession((folder / "model.onnx").read_bytes())
        return in_batches(lambda batch: session.run(None, {"inputs": batch})[0], x)
    from safetensors.numpy import load_file

    tensors = load_file(folder / "model.safetensors")
    for name, layer in layers.items():
        own = within(tensors, name)
        if layer.startswith("TableInput("):
            numbers = np.arcsinh(((x[:, own["numbers"]] - own["centre"]) / own["spread"]).clip(-1e18, 1e18))
            x = np.hstack(
                [np.nan_to_num(numbers), np.isnan(x[:, own["gaps"]]), x[:, own["owners"]] == own["codes"]]
            )
        elif layer.startswith("Standardise("):
            x = (x - own["mean"]) / own["std"]
        elif layer.startswith("Linear("):
            x = x @ own["weight"].T + own.get("bias", 0)
        elif layer.startswith("ReLU("):
            x = np.maximum(x, 0)
        elif layer.startswith("Blend("):
            x = in_batches(functools.partial(blend, own=own), x)
        elif layer.startswith("Rescale("):
            x = own["centre"] + own["spread"] * x
        elif layer.startswith("Decision("):
            x = decide(x, own)
        elif layer.startswith("Flatten("):
            x = x.reshape(len(x), -1)
        elif not layer.startswith(("Dropout(", "Identity(")):
            raise ValueError(f"the layer {name} needs model.onnx, so export the run again with --onnx")
    return x


def as_text(label: str) -> str:
    """Return a label on one line, with an apostrophe before anything that a spreadsheet would compute."""
    label = "".join(each if each.isprintable() else " " for each in unicodedata.normalize("NFC", label))
    is_number = re.fullmatch(r"-?[0-9]+(\.[0-9]+)?(e[-+]?[0-9]+)?", label)
    return f"'{label}" if label.lstrip().startswith(("=", "+", "-", "@")) and not is_number else label


def main(folder: Path, files: list[str]) -> None:
    manifest = json.loads((folder / "export.json").read_bytes())
    form, layers = manifest["form"], manifest["layers"]
    for file in files:
        outputs = logits_of(from_file(Path(file), form, folder), folder, layers)
        names = [*map(as_text, form["classes"]), ""]
        answers = (
            outputs[:, 0].tolist() if form.get("target") else [names[each] for each in outputs.argmax(1)]
        )
        for answer, is_finite in zip(answers, np.isfinite(outputs).all(1), strict=True):
            print(answer if is_finite else "")
    if not files:
        examples = json.loads((folder / "examples.json").read_bytes())
        inputs = from_rows(examples["inputs"], form["table"]) if form["table"] else examples["inputs"]
        slack = 1e-3 * (form["target"]["spread"] if form.get("target") else 1)
        if not np.allclose(logits_of(inputs, folder, layers), examples["logits"], rtol=1e-3, atol=slack):
            raise ValueError("the outputs are not those in examples.json")
        print(f"The outputs are those of all {len(inputs)} examples in examples.json.")


if __name__ == "__main__":
    if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.isatty():
        sys.stdout.reconfigure(encoding="utf-8")  # Windows would use its code page, which lacks most letters
    try:
        main(Path(__file__).parent, sys.argv[1:])
    except KeyError as error:
        sys.exit(f"Cannot predict: the column {error} is missing.")
    except (ValueError, IndexError, OSError, ImportError, csv.Error) as error:
        sys.exit(f"Cannot predict: {error}.")
