"""Triage of scored tables that are written out by hand."""

from math import cbrt, log

import numpy as np
import pyarrow as pa
import pytest

from ocad.features.stage import Grain, RowKind
from ocad.features.times.clock import SECOND
from ocad.scoring.scored import Scored
from ocad.tables.facts import PLACES, Facts
from ocad.triage.casebook import Casebook
from ocad.triage.cases import priorities
from ocad.triage.drift import Sample
from ocad.triage.ranking import shortlist


def windows(surprises, **more):
    """One host's windows of a second. Those with a surprise over 5 are alerts."""
    count, surprises = len(surprises), np.array(surprises, float)
    columns = {"row": range(count), "entity": ["a"] * count, "time": np.arange(count) * SECOND}
    columns |= {"places": pa.nulls(count, PLACES), "score": surprises, "surprise": surprises}
    batch = pa.record_batch(columns | {"anomaly": (surprises > 5).astype(np.int8)} | more)
    return Scored(batch, {}, Grain(RowKind.WINDOW, ("host",), SECOND), np.zeros((1, count)), {}, Facts(), None)


def cases_of(surprises, **more):
    casebook = Casebook()
    casebook.add(windows(surprises, **more))
    return casebook.cases().episodes


def test_priority_is_the_best_excess_over_chance_times_the_cube_root():
    found = priorities(np.array([0, 0, 0, 0, 1]), np.array([9.0, 0.0, 11.0, 0.0, 4.0]))
    assert found.tolist() == pytest.approx([(10 - 1 - log(4 / 2)) * cbrt(2), 4 - 1], abs=1e-3)


def test_the_alerts_of_one_incident_make_an_episode():
    episodes = cases_of([9, 0, 8, 0, 0, 7], incident=[0, 0, 0, 0, 0, 5])
    assert episodes["episode_alerts"].tolist() == [2, 1]
    assert [end[-3:-1] for end in episodes["episode_end"]] == ["03", "06"]


def test_silenced_windows_count_for_nothing():
    episodes = cases_of([9, 20, 20], anomaly=[1, 0, 0], silenced=[0, 1, 1])
    assert (episodes["priority"].item(), episodes["windows"].item()) == (9 - 1, 1)


def test_of_a_stream_without_end_only_the_latest_rows_and_their_alerts_are_kept(monkeypatch):
    monkeypatch.setattr("ocad.triage.casebook.LATEST_ROWS", 8)
    casebook = Casebook(is_endless=True)
    for first in range(0, 40, 4):
        rows = np.arange(first, first + 4)
        casebook.add(windows([9, 0, 0, 0], row=rows, time=rows * SECOND))
    assert (casebook.rows, casebook.forgotten) == (8, 32)
    assert casebook.cases().alerts["row"].tolist() == [32, 36]


def test_an_entity_that_tops_a_long_list_late_has_all_its_alerts_counted(monkeypatch):
    monkeypatch.setattr("ocad.triage.ranking._HELD_VALUES", 1)
    stream = [windows([9]), *(windows([score], entity=["b"]) for score in [*[6] * 20, 10])]
    first = shortlist(stream, top=1, is_grouped=True)
    assert first.batch.select(["entity", "score", "alerts"]).to_pylist() == [{"entity": "b", "score": 10, "alerts": 21}]


def test_drift_is_judged_on_rows_from_the_whole_stream():
    sample = Sample.empty(columns=1)
    for part in range(10):
        sample.add(np.full((1, 5000), part))
    assert np.bincount(sample.values[0].astype(int)) / 4096 == pytest.approx([0.1] * 10, abs=0.02)
