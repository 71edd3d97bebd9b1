"""Columns of text with no encoder."""

from pathlib import Path

import numpy as np
import pytest
from support import (
    assert_refused,
    contents,
    kinds,
    labels,
    read_table_split,
    run_script,
    succeed,
)
from tickets import FILLERS, save_tickets, tickets

from pbb_cli import api
from pbb_cli.standalone import BUCKETS, ngram_bits, read_texts

KINDS = {
    "network": ["experiment=text", "prior.epochs=10"],
    "auto": ["method=auto", "method.learners=[linear,boosting]"],
}


def as_csv(frame):
    return frame.to_csv(index=False)


def mixed(number):
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        number = (number ^ number >> shift) * factor % 2**64
    return number ^ number >> 31


def test_the_buckets_are_those_of_a_plain_loop():
    """Every stored model of text depends on them, so they may never change."""
    words = [sum(mixed(ord(c) << 32 | at) for at, c in enumerate(word)) % 2**64 for word in ("my", "café")]
    pair, runs = mixed((mixed(words[0]) + words[1]) % 2**64), []
    for run in (" my", "my,", "y, ", " my,", "my, ", " ca", "caf", "afé", "fé ", " caf", "café", "afé "):
        value = mixed(ord(run[0]))
        for letter in run[1:]:
            value = mixed((value + ord(letter)) % 2**64)
        runs.append(value)
    found = ngram_bits(["Another text", "My,\n CAFE\u0301", ""])
    assert set(np.flatnonzero(found[1, 0])) == {each % BUCKETS for each in (*words, pair)}
    assert set(np.flatnonzero(found[1, 1])) == {each % BUCKETS for each in runs}
    assert not found[2].any()


def test_a_long_text_is_cut_short_and_counted():
    raw, cut = read_texts(["word " * 2000, "word " * 2000 + "more"], None)
    assert cut == 1 and (raw[0] == raw[1]).all()


def test_sentences_are_text_and_names_and_codes_are_not():
    frame, generator = tickets(300), np.random.default_rng(0)

    def some(count):
        return [" ".join(generator.choice(FILLERS, count)) for _ in range(300)]

    frame = frame.assign(
        passenger=[f"{each.title()}, Mrs." for each in some(3)],
        home_address=some(5),
        reference=[f"AB-{number} {number % 7}" for number in range(300)],
        chinese=["".join(map(chr, generator.integers(0x4E00, 0x5000, 12))) for _ in range(300)],
        answer=generator.choice(["I agree with all of that", "I do not agree at all"], 300),
    )
    found = kinds(read_table_split(as_csv(frame), "dataset.target=team"))
    assert {name for name, kind in found.items() if kind == "text"} == {"message", "chinese"}
    assert found["answer"] == "category"
    listed = kinds(read_table_split(as_csv(frame), "dataset.target=team", "dataset.text=[passenger]"))
    assert (listed["passenger"], listed["message"]) == ("text", "free text")


@pytest.mark.parametrize("kind", KINDS)
def test_text_is_learnt_and_deployed_from_raw_sentences(pbb, train, kind):
    result = train(*save_tickets(), *KINDS[kind])
    assert result["certificate"]["zero_one"]["value"] < 0.2
    new = tickets(200, seed=1)
    new.loc[0, "message"] = 'My "invoice", again,\nand a refund: I was charged'
    new.loc[0, "team"] = "billing"
    new.loc[1:2, "message"] = ["total", "invoice " * 20_000]
    new.to_csv("new.csv", index=False)
    pytest.importorskip("onnxscript")
    succeed(pbb, "export", result["folder"], "--out", "out", *(["--onnx"] if kind == "network" else []))
    found = labels(pbb, "out", "new.csv")
    assert (found == new.team).mean() > 0.9 and found[0] == "billing"
    assert run_script("out", "new.csv").stdout.split() == found and run_script("out").returncode == 0
    succeed(pbb, "verify", "out", "--full")
    new[3:].to_csv("ordinary.csv", index=False)
    succeed(pbb, "check", "out", "ordinary.csv")
    new.assign(team=np.roll(new.team, 1)).to_csv("wrong.csv", index=False)
    assert pbb("check", "out", "wrong.csv").status == 1
    Path("lines.txt").write_text("\r\n".join(new.message[1:]).upper(), encoding="utf-16")
    assert labels(pbb, "out", "lines.txt") == found[1:]
    assert api.load_export("out").predict(new.message.tolist()).labels == found


@pytest.mark.parametrize("kind", KINDS)
def test_text_is_used_beside_numbers_and_categories(train, kind):
    frame, generator = tickets(2400), np.random.default_rng(1)
    frame = frame.assign(days=generator.choice([1, 2, 30, 40], 2400), plan=generator.choice(["a", "b"], 2400))
    frame["team"] = np.where(frame.days > 10, "late", np.where(frame.plan == "b", "b", frame.team))
    # With no use of the text, or of either other column, a sixth or more would be wrong.
    result = train(*save_tickets(frame), *KINDS[kind], *(["architecture.widths=[64]"] * (kind == "network")))
    assert result["certificate"]["zero_one"]["value"] < 0.15


def test_a_text_that_says_nothing_does_not_drown_the_other_columns(train):
    frame = tickets(600).assign(days=np.random.default_rng(1).normal(size=600))
    frame["team"] = frame.days > 0
    assert train(*save_tickets(frame), *KINDS["network"])["certificate"]["zero_one"]["value"] < 0.15


def test_a_number_is_predicted_from_text(train):
    frame = tickets(400)
    frame["team"] = frame.team.map({"billing": 1.5, "login": 4.5, "shipping": 9.5})
    result = train(*save_tickets(frame), "method=auto", "dataset.regression=true")
    assert result["certificate"]["absolute_error"]["value"] < 1.5


@pytest.mark.parametrize("kind", KINDS)
def test_no_word_is_stored_and_a_rare_one_has_no_weight(pbb, train, kind):
    frame = tickets(400)
    frame["message"] += [" zqxjvwyh" if row % 200 == 0 else "" for row in range(400)]
    folder = train(*save_tickets(frame), *KINDS[kind])["folder"]
    succeed(pbb, "export", folder)
    assert not any(word in file for file in contents(folder).values() for word in (b"invoice", b"zqxjvwyh"))
    idf = pytest.importorskip("safetensors.numpy").load_file(folder / "export/model.safetensors")["input.idf"]
    rare, common = ngram_bits(["zqxjvwyh", "invoice"])
    assert (idf[rare] == 0).mean() > 0.8 and (idf[common] > 0).all()


def test_letters_of_several_lines_are_read_whole():
    frame = tickets(100)
    frame["message"] = "Hello,\n" + frame.message + "\nThanks,\nA customer"
    assert read_table_split(as_csv(frame)).train.n == 100


def test_trees_alone_cannot_read_text(pbb):
    assert_refused(pbb("train", *save_tickets(), "method=auto", "method.learners=[forest]"), "linear")
