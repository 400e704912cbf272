"""Numbers that name something or count on are no measurements."""

import numpy as np
import pandas as pd
import pytest

from ocad import AnomalyClassifier
from ocad.data import UserTable
from ocad.tables import Role
from tests.making import connections, train_on_windows

ROWS = 900


def draws():
    return np.random.default_rng(0)


HOSTS = draws().integers(0, 3, ROWS)


def totals():
    return draws().exponential(5, ROWS).cumsum()


def process_ids():
    """Three services, of which one is started again now and then."""
    generator, running, found = draws(), [768, 446, 675], []
    for row, host in enumerate(HOSTS):
        if row % 60 == 59:
            running[host] = max(running) + int(generator.integers(20, 900))
        found.append(running[host])
    return found


def role_of(values, name="x", **keys):
    rows = pd.DataFrame({"host": np.array(list("abc"))[HOSTS], "load": draws().random(ROWS), name: values})
    return UserTable(train=rows, **keys).training_set.roles[name]


@pytest.mark.parametrize(
    "values",
    [
        totals(),
        totals()[::-1],
        totals() % 3000,
        totals() + draws().normal(0, 4, ROWS),
        draws().poisson(0.1, ROWS).cumsum(),
        pd.Series(draws().random(ROWS)).groupby(HOSTS).cumsum() + np.array([900, 10, 400])[HOSTS],
        process_ids(),
        (draws().poisson(10, ROWS) * (np.arange(ROWS) < 500)).cumsum(),
        draws().poisson(np.where(np.arange(ROWS) < 780, 10, 100)).cumsum(),
    ],
    ids=[
        "total",
        "newest first",
        "reset once",
        "a little out of order",
        "rare events",
        "for each host",
        "process IDs",
        "idle",
        "busy",
    ],
)
def test_what_counts_on_is_known_by_its_values(values):
    assert role_of(values) is Role.COUNTER
    assert role_of(values, numeric=["x"]) is Role.NUMBER


@pytest.mark.parametrize(
    "values",
    [
        np.sort(draws().normal(50, 5, ROWS)),
        np.sort(draws().lognormal(3, 1, ROWS))[::-1],
        draws().normal(size=ROWS).cumsum(),
        np.linspace(0, 3, ROWS) + draws().normal(size=ROWS),
        (20 - 10 * np.cos(np.arange(ROWS) / 30)).round(),
        np.arange(ROWS) % 60,
        totals() % 700,
        np.where(np.arange(ROWS) % 90, np.arange(ROWS) % 2, np.arange(ROWS) // 90 + 2),
        np.repeat(draws().integers(20_000, 90_000, ROWS // 30), 30),
    ],
    ids=[
        "sorted",
        "sorted downward",
        "wandering",
        "slow trend",
        "cycle",
        "minute",
        "tank",
        "small count",
        "each customer's income",
    ],
)
def test_a_measurement_stays_one(values):
    assert role_of(values) is Role.NUMBER


@pytest.mark.parametrize("name", ["_PID", "process.pid", "ParentProcessId", "thread_id"])
def test_a_process_that_never_restarted_is_known_by_its_name(name):
    assert role_of(np.array([768, 446, 675])[HOSTS], name) is Role.IDENTIFIER


def test_a_column_that_is_kept_though_it_only_rises_is_pointed_out():
    rows = pd.DataFrame({"size": np.sort(draws().normal(50, 5, ROWS))})
    assert "size only rises" in UserTable(train=rows).remarks()[0]


def test_later_rows_of_a_meter_are_normal_and_a_fault_is_found(caplog):
    rows = pd.DataFrame({"energy": draws().exponential(5, 2000).cumsum(), "volts": draws().normal(230, 2, 2000)})
    rows.loc[1999, "volts"] = 260
    flags = AnomalyClassifier(fpr=0.01).fit(rows[:1500]).detector_.predict(rows[1500:])
    assert flags[-1]
    assert flags.mean() < 0.04


def test_a_total_in_a_logs_windows_is_judged_by_its_rise():
    records = connections(12, hosts=3)
    records["sent"] = records.groupby("host").bytes.cumsum()
    detector = train_on_windows(records[: len(records) // 2])
    assert detector.predict(records[len(records) // 2 :]).mean() < 0.1
