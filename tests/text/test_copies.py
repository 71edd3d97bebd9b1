"""V13 for texts: copies, near-copies and shared passages."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import assert_refused, flat, question_about, read_result, read_table_split, succeed
from tickets import FILLERS, tickets

MERGED = "dataset.merge_copies=true"


def as_csv(frame):
    return frame[[*frame.columns.drop("team"), "team"]].to_csv(index=False)


def sentences(count, words=8, seed=0):
    return pd.Series(map(" ".join, np.random.default_rng(seed).choice(FILLERS, (count, words))))


def threads(times=3):
    """Each of 200 tickets comes several times, and has a label that its words do not settle."""
    frame = tickets(200, noise=0.3)
    frame["message"] += " " + sentences(200, 3, seed=5)
    return pd.concat([frame] * times).sample(frac=1, random_state=0).reset_index(drop=True)


def assert_merged(frame, cases=200):
    table = as_csv(frame), "dataset.target=team"
    assert MERGED in flat(question_about(*table))
    assert 0.95 * cases <= read_table_split(*table, MERGED, asks=True).train.n <= cases


@pytest.mark.parametrize("beside_a_number", [False, True])
@pytest.mark.parametrize("change", [str.upper, str.title, lambda text: f" {text.replace(' ', '  ')}\n"])
def test_texts_that_differ_in_case_or_spacing_are_copies(change, beside_a_number):
    frame = tickets(200, noise=0.3)
    frame = pd.concat([frame, frame.assign(message=frame.message.map(change))])
    assert_merged(frame.assign(minutes=np.random.default_rng(0).random(400)) if beside_a_number else frame)


def test_texts_with_a_typo_are_near_copies():
    frame = tickets(300, noise=0.3)
    typos = frame.message.map(lambda text: f"{text[: len(text) // 2]}x{text[len(text) // 2 :]}")
    both = as_csv(pd.concat([frame, frame.assign(message=typos)]))
    assert MERGED in flat(question_about(both))
    assert read_table_split(both, MERGED).train.n <= 310


def test_a_thread_shares_its_subject():
    frame = threads()
    subjects = np.where(frame.duplicated(), "Re: RE: ", "") + frame.message.str[:25]
    assert_merged(frame.assign(subject=subjects, message=sentences(600, 20)))


def test_a_customers_name_is_a_line_of_the_text():
    frame = threads()
    names = sentences(200, 2, seed=7).str.title().to_numpy()[pd.factorize(frame.message)[0]]
    assert_merged(frame.assign(message=sentences(600, 20) + "\nRegards,\n" + names))


def test_an_assessment_stops_at_replies_that_quote_each_other(pbb):
    frame = threads()
    frame = frame.assign(guess=np.where(frame.message.str.len() % 5, frame.team, "login"))
    frame.assign(message=sentences(600, 20) + "\n> " + frame.message).to_csv("a.csv", index=False)
    command = ["assess", "a.csv", "--label", "team", "--prediction", "guess"]
    assert_refused(pbb(*command), "share a passage")
    succeed(pbb, *command, MERGED, "--out", "run")
    assert read_result(Path("run"))["data"]["n_bound"] == 200


def test_an_assessment_stops_at_repeated_texts_that_share_only_their_errors(pbb):
    frame = threads()
    truth = np.random.default_rng(0).choice(["a", "b"], 600)
    guess = np.where(frame.message.str.len() % 3, truth, np.where(truth == "a", "b", "a"))
    frame.assign(team=truth, guess=guess, minutes=np.arange(600) % 7).to_csv("a.csv", index=False)
    assert_refused(pbb("assess", "a.csv", "--label", "team", "--prediction", "guess"), "label or error")


def test_replies_quote_the_first_message():
    frame = threads()
    assert_merged(frame.assign(message=sentences(600, 20) + "\n> " + frame.message))


@pytest.mark.parametrize(
    "mark", ["c{}@mail.example", "[Ticket #{:06}]", "+1 (555) 010-{:04}", "/orders/x{:04}y"]
)
def test_a_case_has_an_address_or_a_number_above_a_long_footer(mark):
    frame = threads()
    marks = pd.Series(pd.factorize(frame.message)[0]).map(mark.format)
    assert_merged(frame.assign(message=sentences(600, 20) + " " + marks + " " + sentences(1, 200, seed=9)[0]))


def test_templates_with_mixed_labels_are_not_merged():
    forms = tickets(25).assign(message=sentences(25, 14)).sample(700, replace=True, random_state=0)
    forms = forms.assign(message=forms.message + " " + sentences(700, 2, seed=1).to_numpy())
    forms["team"] = np.where(np.arange(700) % 5, forms.team, "other")
    table = as_csv(pd.concat([tickets(1300, seed=1), forms]))
    assert "share only a template" in flat(question_about(table, MERGED))
    assert "share only a template" in flat(question_about(table, MERGED, "dataset.block=2"))


def test_stock_answers_are_no_copies():
    answers = tickets(150, seed=1).assign(message=np.resize(["Thank you", "OK", "yes please"], 150))
    assert question_about(as_csv(pd.concat([tickets(1000), answers]))) == ""


def test_pairs_are_found_from_a_small_sample_of_a_large_file(monkeypatch):
    monkeypatch.setattr("pbb_cli.data.independence.passages._MOST_CHARACTERS", 100_000)
    frame = pd.concat([tickets(8000, noise=0.3).assign(message=sentences(8000, 12))] * 2, ignore_index=True)
    frame["message"] += " " + sentences(16_000, 12, seed=1)
    monkeypatch.setattr("pbb_cli.data.independence.passages._FEWEST_TIES", 10)
    assert "share a passage" in flat(question_about(as_csv(frame)))


def test_alerts_differ_only_in_a_number():
    frame = tickets(2500, noise=0.3)
    frame = pd.concat([frame, *[frame[:30]] * 59], ignore_index=True)
    assert_merged(frame.assign(message=frame.message + frame.index.astype(str)), cases=2500)


def test_short_chinese_sentences_differ_in_their_last_character():
    frame, generator = threads(), np.random.default_rng(0)
    cases = ["".join(map(chr, row)) for row in generator.integers(0x4E00, 0x5400, (200, 14))]
    ends = map(chr, generator.integers(0x4E00, 0x5400, 600))
    assert_merged(frame.assign(message=[cases[case] + next(ends) for case in pd.factorize(frame.message)[0]]))


def test_the_signatures_of_agents_neither_hide_a_tie_nor_make_one():
    signatures = sentences(40, 12).sample(2300, replace=True, random_state=0).to_numpy()
    frame = tickets(2300, noise=0.3).assign(body=sentences(2300, 12, seed=1))
    assert question_about(as_csv(frame.assign(body=frame.body + " " + signatures))) == ""
    frame = pd.concat([frame[:2000], frame[:300]], ignore_index=True)
    frame = frame.assign(message=sentences(2300, seed=2), body=frame.body + " " + signatures)
    assert "share a passage" in flat(question_about(as_csv(frame)))


def test_a_stock_phrase_and_a_recurring_description_are_no_sign():
    frame, generator = tickets(1000, noise=0.3), np.random.default_rng(0)
    closing = " This message is confidential, and is meant only for the person to whom it was sent."
    assert question_about(as_csv(frame.assign(message=frame.message + closing))) == ""
    orders = frame[:250].sample(4000, replace=True, random_state=0)
    orders = orders.assign(price=generator.random(4000), team=generator.choice(["a", "b"], 4000))
    assert question_about(as_csv(orders)) == ""
