"""An entity whose records come like clockwork is missed without them."""

import numpy as np
import pandas as pd
import pytest

from tests.making import readings, train_on_series
from tests.running import read_scores

JOBS = ["backup", "billing", "export"]


def runs(nights, seed, start):
    """Each job runs once a night, give or take some seconds."""
    parts = []
    for hour, job in enumerate(JOBS, 2):
        rows = readings(nights, seed + hour, f"{start} {hour}:00", every="1D", level=600)
        jitter = pd.to_timedelta(np.random.default_rng(seed + hour).integers(0, 30, nights), unit="s")
        parts.append(rows.assign(job=job, night=np.arange(nights), time=rows.time + jitter))
    return pd.concat(parts).sort_values("time", ignore_index=True)


@pytest.fixture(scope="module")
def detector():
    return train_on_series(runs(200, 0, "2025-01-01").drop(columns="night"), entity="job")


@pytest.fixture
def later():
    rows = runs(60, 10, "2025-08-01")
    is_lost = ((rows.job == "billing") & rows.night.between(20, 22)) | ((rows.job == "export") & (rows.night >= 45))
    return rows[~is_lost].drop(columns="night").reset_index(drop=True)


def missed(found):
    return found[found.reason_1 == "seconds since the last record"]


def test_each_job_that_misses_runs_gets_one_notice_on_the_next_night(detector, later):
    found = missed(detector.explain(later, k=1))
    assert found.job.tolist() == ["billing", "export"]
    assert found.time.str[:10].tolist() == ["2025-08-22", "2025-09-16"]
    assert (found.urgency > 1).all()
    assert found.normal_1.astype(float).tolist() == pytest.approx([86_400] * 2, abs=30)


def test_all_records_keep_their_numbers_and_arrays_have_one_value_for_each(detector, later):
    found = detector.explain(later, k=1)
    assert found[found.reason_1 != "seconds since the last record"].row.tolist() == list(range(len(later)))
    assert len(detector.predict(later)) == len(detector.score(later)) == len(later)


@pytest.mark.parametrize("jobs", [JOBS, JOBS[::-1]])
def test_a_table_with_one_job_after_another_misses_the_same_jobs(detector, later, jobs):
    by_job = pd.concat([later[later.job == job] for job in jobs])
    assert sorted(missed(detector.explain(by_job, k=1)).job) == ["billing", "export"]


def test_neither_blocks_of_one_job_nor_one_wrong_time_make_a_job_seem_missed(detector):
    rows = runs(60, 10, "2025-08-01")
    in_blocks = rows.assign(block=rows.night // 10).sort_values(["block", "job", "time"])
    assert missed(detector.explain(in_blocks, k=1)).empty
    rows.loc[30, "time"] += pd.Timedelta(days=400)
    assert set(missed(detector.explain(rows, k=1)).job) <= {rows.job[30]}


def test_a_job_that_never_comes_is_named(detector, later, caplog):
    detector.predict(later[later.job != "backup"])
    assert "no record of backup" in caplog.text


def test_entities_that_come_at_random_are_never_missed():
    rows = readings(3000).assign(user=np.random.default_rng(0).choice(list("abcd"), 3000))
    found = train_on_series(rows[:2000], entity="user").explain(rows[2000:].query("user != 'a' or index < 2100"))
    assert found.row.is_unique


def test_a_watch_a_stream_and_a_file_miss_the_same_runs_and_a_verdict_on_one_is_found(ocad, detector, later):
    detector.save("jobs")
    for rows, name in ((later, "whole.csv"), (later[:62], "live.csv")):
        rows.to_csv(name, index=False)
    keys = ["detector=jobs", "explain=1"]
    ocad("score", *keys, "input=whole.csv", "output=file.csv", "report=page.html", "episodes=e.csv").succeeded()
    ocad("score", *keys, "input=live.csv", "state=state", "output=watch.csv").succeeded()
    later[62:].to_csv("live.csv", index=False, header=False, mode="a")
    ocad("score", *keys, "input=live.csv", "state=state", "output=watch.csv").succeeded()
    whole, stream = read_scores("file.csv"), detector.stream()
    streamed = pd.concat(stream.score(later[row : row + 1]) for row in range(len(later)))
    for found in (read_scores("watch.csv"), streamed):
        columns = ["row", "job", "score", "p_value", "urgency"]
        assert found[columns].to_numpy().tolist() == whole[columns].to_numpy().tolist()

    missed(whole).assign(verdict="true").to_csv("verdicts.csv", index=False)
    runs(200, 0, "2025-01-01").drop(columns="night").to_csv("train.csv", index=False)
    again = ["data=table", "data.train=train.csv", "data.time=time", "data.entity=job", "data.epoch_steps=2"]
    assert "2 true alert(s)" in ocad("train", *again, "data.feedback=verdicts.csv", "logger=none").succeeded().err
