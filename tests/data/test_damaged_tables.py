"""Random tables, dressed as people save them and then damaged: each is read with no example lost, or is refused."""

import contextlib
import csv
import io
import random
from dataclasses import replace
from pathlib import Path

import pytest

from pbb_cli.config.compose import plan
from pbb_cli.data.table.files import read_table
from pbb_cli.data.table.labelled import read_training_table
from pbb_cli.data.table.likeness import Expectation
from pbb_cli.errors import InputError

COLUMNS = (
    lambda draw: f"{draw.gauss(0, 9):.2f}",
    lambda draw: str(draw.randrange(5)),
    lambda draw: draw.choice(["red", "Total", "mean", "#3", "kg", "Köln", "a b", "-"]),
    lambda draw: f"2024-{draw.randint(1, 12):02}-{draw.randint(1, 28):02}",
    lambda draw: " ".join(
        draw.choices(["so,", "good", 'a "b"', "x;y", "it\nwas", "7"], k=draw.randint(1, 5))
    ),
)
CLASSES = (["yes", "no"], ["0", "1"], ["#1", "#2"], ["total", "part"], ["a b", "c"], ["y", "n", "1"])
PROSE = ("Report", "Page 1 of 2", "# a, comment", "", " ", "-----", "Total", "Total{0}80{0}27", "{0}{0}", "3")
JUNK = ('"', "\n", "\r", ",", ";", "\t", " ", "\0", "\ufeff", "#", "é", '""', ",,,,", "\\", "1e999")


def make_table(draw):
    """Return the lines of a file, its number of examples, and the settings that name its target."""
    columns, classes = draw.choices(COLUMNS, k=draw.randint(1, 6)), draw.choice(CLASSES)
    target, gaps, is_numeric = (
        draw.choice([0, len(columns)]),
        draw.choice([0, 0, 0.3, 0.8]),
        draw.random() < 0.2,
    )
    rows = []
    for index in range(draw.choice([6, 14, 40, 350])):
        rows.append(["" if draw.random() < gaps else column(draw) for column in columns])
        rows[-1].insert(target, f"{draw.gauss(0, 9):.2f}" if is_numeric else classes[index % len(classes)])
    rows.sort(key=draw.choice([lambda row: draw.random(), lambda row: sum(map(bool, row)), list]))
    count, names = len(rows), [f"column {letter}" for letter in "ABCDEFG"[: len(columns) + 1]]
    settings = {"target": target + 1, "regression": is_numeric}
    if draw.random() < 0.6:
        rows = [names, *[["cm"] * len(names)] * (draw.random() < 0.1), *rows]
        settings |= {"target": names[target]} if draw.random() < 0.5 else {}
    separator, quoting = draw.choice(",,;\t|"), draw.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    lines = []
    for row in rows:
        csv.writer(text := io.StringIO(), delimiter=separator, quoting=quoting).writerow(row)
        lines.append(text.getvalue())
    if draw.random() < 0.3:  # as a hand or a naive program spoils rows, which keep their labels
        words, is_cut = draw.choice([(['"big', 'disk 5"'], False), (["# 1", "--- a", ""], True)])
        for place in draw.sample(range(len(lines) - count, len(lines)), draw.choice([1, 2, 5])):
            cells = [cell if cell.isalnum() or at == target else "" for at, cell in enumerate(rows[place])]
            cells[-1 if target == 0 else 0] = draw.choice(words)
            lines[place] = separator.join(cells).rstrip(separator * is_cut) + "\r\n"
    for _ in range(draw.choice([0, 1, 3])):
        place = draw.choice([0, len(lines), draw.randrange(len(lines))])
        lines.insert(place, draw.choice(PROSE).format(separator) + "\n")
    return lines, count, settings


def lines_are_counted(table):
    has_a_line_of_names = table.has_header and table.grid.names is None
    return len(table) + sum(table.left_out.values()) + has_a_line_of_names == len(table.grid)


def try_a_table(seed, usual, path):
    """Return whether the undamaged file was read."""
    draw, is_read = random.Random(seed), False
    lines, count, settings = make_table(draw)
    path.write_bytes("".join(lines).encode())
    with contextlib.suppress(InputError):
        read = read_training_table(path, replace(usual, **settings))
        is_read = True
        assert len(read.examples) >= count and lines_are_counted(read.table), seed

    text = "".join(lines)
    for _ in range(draw.randint(1, 4)):
        place = draw.randrange(min(len(text), draw.choice([40, 10**6])) + 1)
        text = text[:place] + draw.choice(JUNK) + text[place + draw.choice([0, 0, 1, 9, 10**6]) :]
    path.write_bytes(text.encode(draw.choice(["utf-8", "utf-8", "utf-16", "cp1252"]), "replace"))
    told = {"header": [True, False], "skip_rows": [0, 2], "skip_footer": [0, 2], "separator": ["space", ","]}
    config = replace(
        usual, **settings, **{key: draw.choice(told[key]) for key in told if draw.random() < 0.15}
    )
    with contextlib.suppress(InputError):
        assert lines_are_counted(read_training_table(path, config).table), seed
    with contextlib.suppress(InputError):
        expected = Expectation(
            draw.choice([(), ("column A", "column B")]), is_new=True, values=["red", "yes"]
        )
        assert lines_are_counted(read_table(path, config, expected)), seed
    return is_read


@pytest.mark.parametrize("first", [0, 100])
def test_no_example_is_lost_and_no_damage_raises_anything_but_a_refusal(first):
    usual = plan(["dataset=table", "dataset.path=t.csv"]).jobs[0].config.dataset
    assert sum(try_a_table(seed, usual, Path("t.csv")) for seed in range(first, first + 100)) > 50
