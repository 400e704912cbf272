from math import log

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from ocad.features import history
from ocad.features.repertoire import Repertoire, Sightings
from tests.watch.logs import barely_trained

REPERTOIRE = Repertoire(("action",))


def judged(counts, owners, values):
    return REPERTOIRE.judged(counts, pa.array(owners), [Sightings.of_cells(pa.array(values, pa.string()))])[0]


def test_a_firsts_surprise_is_by_its_entitys_singles_and_then_by_everyones():
    counts = REPERTOIRE.start()
    judged(counts, ["ana"] * 1000 + ["bo"] * 1000, ["sudo", *["read"] * 999, *["read", "list"] * 500])
    found = judged(counts, ["ana", "bo", "ana"], ["list", "drop", "sudo"])
    # Neither has had a first lately, so a single counts for 6/66. Among the entities, `list` is the second of its kind.
    of_ana, among_all = (6 / 66 + 0.5) / 1000.5, (2 + 6 * 2 / 4.5) / 10 + 0.5 / 4.5
    assert found.surprises[0] == pytest.approx(-log(of_ana) - log(among_all) / 2, abs=1e-3)
    of_bo, among_all = 0.5 / 1000.5, (1 + 6 * 1 / 5.5) / 11 + 0.5 / 5.5
    assert found.surprises[1] == pytest.approx(-log(of_bo) - log(among_all), abs=1e-3)
    assert found.surprises[2] < found.surprises[0] / 2
    assert (list(found.are_firsts), list(found.are_new_to_all)) == ([True, True, False], [False, True, False])
    assert list(found.records) == [1000, 1000, 1001]


def test_while_firsts_come_fast_each_is_less_surprising_and_after_that_as_much_as_before():
    values = [*["usual"] * 1000, *(f"boot {step}" for step in range(30)), *["usual"] * 600, "odd"]
    surprises = judged(REPERTOIRE.start(), ["pc"] * len(values), values).surprises
    assert surprises[1029] < 1.5 < 5 < surprises[-1] < surprises[1000]


def test_spellings_of_one_value_are_one_and_gaps_are_none():
    found = judged(REPERTOIRE.start(), ["7", "7.0", "7", "7", "7"], ["80", " 80.0", "-", None, "0x50"])
    assert list(found.times) == [0, 1, 2]


def test_where_a_chunk_ends_changes_nothing():
    draws = np.random.default_rng(0)
    owners, values = draws.choice(list("abc"), 500).tolist(), draws.zipf(1.5, 500).astype(str).tolist()
    counts = REPERTOIRE.start()
    parts = [judged(counts, owners[at : at + 7], values[at : at + 7]).surprises for at in range(0, 500, 7)]
    assert list(np.concatenate(parts)) == list(judged(REPERTOIRE.start(), owners, values).surprises)


def test_the_counts_stay_within_their_limit_and_keep_what_still_comes(monkeypatch):
    monkeypatch.setattr(history, "MOST_KEYS", 200)
    counts = REPERTOIRE.start()
    for step in range(50):
        found = judged(counts, ["ana"] * 21, ["usual", *(f"new {step} {each}" for each in range(20))])
    assert len(counts.keys) <= 200
    assert found.times[0] == 49


def actions(count, start, seed):
    """`ana` and `bo` do three things each, and `explorer` does something new every tenth time."""
    draws = np.random.default_rng(seed)
    users = draws.choice(["ana", "bo", "explorer"], count)
    done = [f"{'Put' if user == 'bo' else 'Get'}{draws.integers(3)}" for user in users]
    is_new = (users == "explorer") & (draws.random(count) < 0.1)
    done = np.where(is_new, [f"Try{start + row}" for row in range(count)], done)
    return pd.DataFrame({"time": 1_740_000_000 + 60 * (start + np.arange(count)), "user": users, "action": done})


@pytest.mark.parametrize("window", [None, "10m"])
def test_a_fourth_thing_is_an_alert_for_a_steady_account_and_not_for_one_that_explores(window):
    training, later = actions(6000, 0, seed=0), actions(1500, 6000, seed=1)
    training, later = (rows.assign(size=np.random.default_rng(0).normal(size=len(rows))) for rows in (training, later))
    detector = barely_trained(training, time="time", entity="user", window=window).with_fpr(0.005)
    at = later.index[later.user == "ana"][300]
    later.loc[at, "action"] = "Put1"
    found = detector.explain(later, 1)
    worst = found.loc[found.score.idxmax()]
    earlier = (training.user == "ana").sum() + 300
    assert (worst.anomaly, worst.user, worst.reason_1) == (1, "ana", "first action")
    assert worst.value_1 in [
        f"first Put1 for ana, in {earlier + 1 - back:,} records" for back in range(10 if window else 1)
    ]
    explored = detector.firsts(later).query("user == 'explorer'")
    assert len(explored) == later.action.str.startswith("Try").sum() > 40
    assert found.anomaly[explored.row].mean() < 0.1


def test_labelled_anomalies_do_not_make_their_values_known():
    rows = actions(900, 0, seed=0).assign(label=0)
    rows.loc[100, ["user", "action", "label"]] = "ana", "Drop", 1
    later = actions(1, 900, seed=0).assign(user="ana", action="Drop")
    for keys in ({}, {"time": "time", "entity": "user"}):
        assert list(barely_trained(rows, label="label", **keys).firsts(later).value) == ["Drop"]
