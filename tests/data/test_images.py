import struct
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from support import TINY, assert_refused, same_tensors, stored_tensors

from pbb_cli.config.compose import plan
from pbb_cli.data import images as image_files
from pbb_cli.errors import InputError
from pbb_cli.runtime.seeds import shuffled_rows

PATTERN = np.arange(6 * 10, dtype=np.uint8).reshape(6, 10) * 4


def make_folder(root, count=60, seed=0):
    """Dark and light images of mixed sizes. Returns the files in the order in which they are read."""
    generator, files = np.random.default_rng(seed), []
    for name, level in (("dark", 60), ("light", 190)):
        (root / name).mkdir(parents=True)
        for index in range(count // 2):
            pixels = generator.normal(level, 20, (8 + index % 3, 12)).clip(0, 255).astype(np.uint8)
            files.append(root / name / f"{index:03}.{'PNG' if index % 2 else 'jpg'}")
            Image.fromarray(pixels).save(files[-1])
    return files


@pytest.mark.parametrize(
    "form",
    ["grey", "RGB", "RGBA", "palette", "16-bit PNG", "16-bit TIFF", "float", "turned PNG", "turned TIFF"],
)
def test_every_form_of_an_image_gives_the_same_pixels(form):
    image, exif = Image.fromarray(PATTERN), Image.Exif()
    if form.startswith("turned"):
        image, exif[0x0112] = image.transpose(Image.Transpose.ROTATE_90), 6
    elif form.startswith("16") or form == "float":
        image = Image.fromarray(
            PATTERN.astype(np.uint16) * 257 if form != "float" else PATTERN.astype(np.float32) / 255
        )
    else:
        image = image.convert({"grey": "L", "palette": "P"}.get(form, form))
    image.save(path := Path("a.tif" if "TIFF" in form or form == "float" else "a.png"), exif=exif)
    assert image_files.shape_of(path)[1:] == (6, 10)
    for channels in (1, 3):
        assert (image_files.decode(path, (channels, 6, 10)) == PATTERN).all()


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".bmp", ".gif", ".webp", ".avif", ".pgm"])
def test_every_documented_format_is_read(suffix):
    Image.fromarray(PATTERN).save(path := Path(f"a{suffix}"))
    assert image_files.images_under(Path()) == ([path], 0)
    assert image_files.shape_of(path)[1:] == (6, 10)
    assert np.allclose(image_files.decode(path, (1, 6, 10)), PATTERN, atol=8)


def test_deep_images_need_their_range_if_it_is_not_the_formats_own(pbb, tmp_path):
    Image.fromarray(PATTERN.astype(np.float32) * 4 - 1000).save("ct.tif")
    with pytest.raises(InputError, match="pixel_range"):
        image_files.decode(Path("ct.tif"), (1, 6, 10))
    assert (image_files.decode(Path("ct.tif"), (1, 6, 10), (-1000, 20)) == PATTERN).all()
    for file in make_folder(tmp_path / "dim"):
        Image.fromarray(PATTERN.astype(np.uint16) * 16).save(file, format="PNG")
    assert_refused(pbb("train", "dataset=images", "dataset.path=dim"), "nearly black")


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp"])
def test_a_bad_exif_block_spoils_no_picture(suffix):
    def read(exif, image=PATTERN):
        Image.fromarray(image).save(
            path := Path(f"a{suffix}"), exif=b"Exif\0\0" + exif, dpi=(72, 72), quality=100
        )
        assert image_files.shape_of(path)[1:] == (6, 10)
        return image_files.decode(path, (1, 6, 10))

    for exif in (b"camera 7", b"II*\0\x08"):
        assert np.allclose(read(exif), PATTERN, atol=8)
    # The orientation is sound, and the resolution is text.
    tags = struct.pack("<IHHHIIHHI4sI", 8, 2, 0x112, 3, 1, 6, 0x11A, 2, 4, b"abc", 0)
    assert np.allclose(read(b"II*\0" + tags, np.rot90(PATTERN)), PATTERN, atol=8)


def test_what_is_transparent_becomes_grey():
    Image.new("RGBA", (2, 2), (255, 0, 0, 0)).save("a.png")
    assert (image_files.decode(Path("a.png"), (3, 2, 2)) == 128).all()


def test_a_folder_and_its_list_give_one_model_and_the_cache_follows_the_files(pbb, train, tmp_path):
    files = make_folder(root := tmp_path / "images (1)")
    for stray in ("notes.txt", "dark/Thumbs.db", "dark/._000.jpg", ".cache/x.png"):
        (root / stray).parent.mkdir(exist_ok=True)
        (root / stray).write_text("stray")
    make_folder(tmp_path / "test", seed=1)
    settings = ["dataset=images", "prior.epochs=15"]
    first = train(*settings, f"dataset.path={root}", f"dataset.test_path={tmp_path / 'test'}")
    assert first["data"]["form"]["input_shape"] == [1, 9, 12] and first["data"]["classes"] == [
        "dark",
        "light",
    ]
    assert (
        first["config"]["architecture"]["name"] == "compact" and first["test"]["stochastic"]["zero_one"] < 0.1
    )
    rows = {
        "file": [str(file.relative_to(root)).replace("/", "\\") for file in files],
        "kind": [file.parent.name for file in files],
    }
    pd.DataFrame(rows).to_csv(root / "list.csv", index=False, sep=";")
    assert same_tensors(
        stored_tensors(first), stored_tensors(train(*settings, f"dataset.path={root / 'list.csv'}"))
    )
    assert len(list((tmp_path / "cache" / "image-cache").glob("*.uint8"))) == 2

    for row in shuffled_rows(60, 0, "split")[30:]:  # V2: the bound set has no say in the size or the colour
        Image.new("RGB", (50, 70), "red").save(files[row])
    second = train(*settings, f"dataset.path={root}")
    assert same_tensors(*(stored_tensors(run, "prior.", "fixed.") for run in (first, second)))
    assert second["holdout"]["errors"] > 5
    assert_refused(pbb("certify", first["folder"]), "other data")


def test_bad_images_are_refused_by_name(pbb, tmp_path, monkeypatch):
    def refused(path, *words):
        assert_refused(pbb("train", *TINY, "dataset=images", f"dataset.path={path}"), *words)

    files = make_folder(tmp_path / "set" / "train")
    make_folder(tmp_path / "set" / "val", 4)
    refused("set/train/dark", "no folders of images")
    Path("list.csv").write_text("path,label\n" + "".join(f"absent{i}.png,{i % 2}\n" for i in range(30)))
    refused("list.csv", "absent0.png does not exist")
    (tmp_path / "set/val/dark/a.HEIC").touch()
    refused("set/val", "cannot read")
    files[3].write_bytes(files[3].read_bytes()[:70])
    refused("set/train", "003.PNG is damaged")
    assert not list((tmp_path / "cache").rglob("*.part"))
    monkeypatch.setattr("pbb_cli.standalone.MAX_PIXELS", 100)
    refused("set/train", "limit of 100 pixels")


def test_an_architecture_on_the_command_line_wins_over_the_data_sets_own():
    config = plan(["dataset=images", "dataset.path=x", "architecture=pretrained"]).jobs[0].config
    assert (config.architecture.name, config.dataset.image_size) == ("pretrained", 224)
