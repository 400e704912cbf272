"""What adds up over hours, and what shows only by its absence."""

import numpy as np
import pandas as pd
import pytest

from ocad import Detector
from ocad.data import UserTable
from ocad.features.times.clock import SECOND
from ocad.features.windows import backlog, watermark
from ocad.features.windows.silence import LONGEST
from ocad.tables.memory import from_memory, in_chunks
from ocad.threads import PAUSE
from tests.features.test_context import features_of
from tests.features.test_stages import as_table, live, with_restarts
from tests.making import connections, scan, train_on_windows

MIDNIGHT, DAY = 1_699_920_000, 86_400


def day(number, hosts=4):
    return connections(24, seed=number, start=MIDNIGHT + number * DAY, hosts=hosts)


def calls(times, host="10.0.0.2", **cells):
    usual = {"peer": "198.51.100.77", "dst_port": 443, "state": "SF", "bytes": 400}
    return pd.DataFrame({"ts": MIDNIGHT + DAY + np.asarray(times, float), "host": host, **usual | cells})


@pytest.fixture(scope="module")
def office():
    return train_on_windows(day(0))


def test_distinct_values_are_counted_from_midnight_and_in_blocks_of_hours(office):
    records = pd.concat([day(1, hosts=2)[-900:], day(2, hosts=2)[:1500]])
    records["dst_port"] = np.random.default_rng(0).integers(1, 900, len(records))
    found = features_of(office.stage, records).set_index(["host", "window_start"]).sort_index()
    for name, period in (("today", DAY), ("in these 4 hours", DAY // 6)):
        is_new = ~records.assign(period=records.ts // period).duplicated(["host", "period", "dst_port"])
        so_far = is_new.groupby([records.host, records.ts // period]).cumsum()
        expected = so_far.groupby([records.host, records.ts // 300]).max()
        assert found[f"distinct dst_port {name}"].tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("gaps", "expected"),
    [
        ([60] * 50, 49),
        ([0.1, 59.9] * 50, 49),
        ([50, 100] * 25, 0),
        ([60] * 30 + [4 * 3600] + [60] * 10, 9),
    ],
    ids=["a clock", "two records a call", "one gap twice the other", "after a long pause"],
)
def test_steady_calls_count_the_gaps_that_are_like_the_one_before(office, gaps, expected):
    found = features_of(office.stage, calls(np.cumsum([0, *gaps])))
    assert found[found.records > 0]["steady calls to one peer today"].iloc[-1] == expected


def test_many_calls_at_random_times_are_not_steady(office):
    times = np.sort(np.random.default_rng(0).uniform(0, DAY, 5000))
    assert features_of(office.stage, calls(times))["steady calls to one peer today"].max() < 10


@pytest.mark.parametrize(
    ("planted", "reason"),
    [
        (calls(np.random.default_rng(0).uniform(200, 350, 280).cumsum()), "steady calls to one peer today"),
        (calls(np.arange(237) * 700 / 3, bytes=0), "steady empty calls to one peer today"),
        (
            calls(np.random.default_rng(0).uniform(0, DAY, 300), peer=[f"10.9.{n // 9}.{n % 9}" for n in range(300)]),
            "distinct peer today",
        ),
    ],
    ids=["beacon", "failing beacon", "slow sweep"],
)
def test_about_one_record_a_window_puts_a_host_first(office, planted, reason):
    first = office.rank(pd.concat([day(1), planted]), explain=2).iloc[0]
    assert first.host == "10.0.0.2"
    assert reason in (first.reason_1, first.reason_2)
    assert first.alerts >= 10


def test_a_host_is_not_blamed_all_day_for_a_scan_that_is_over(office):
    found = office.explain(pd.concat([day(1), scan("10.0.0.2", MIDNIGHT + DAY + 3600)]), k=0)
    assert found[(found.host == "10.0.0.2") & (found.window_start > "2023-11-15T02")].anomaly.mean() <= 0.04


def test_a_slow_attacker_among_many_hosts_in_training_is_named_and_still_found(tmp_path):
    crowd = connections(24, start=MIDNIGHT + DAY, hosts=2)
    crowd["host"] = [f"10.1.0.{number % 150}" for number in range(len(crowd))]
    records = pd.concat([crowd, calls(np.arange(0, DAY, 100), host="10.6.6.6")])
    records.to_csv(tmp_path / "log.csv", index=False)
    assert "10.6.6.6" in UserTable(train=tmp_path / "log.csv", entity="host", window="5m").remarks()[0]
    assert train_on_windows(records).rank(records).host[0] == "10.6.6.6"


def test_a_host_that_always_has_records_is_missed_and_one_that_never_came_is_named(office, caplog):
    records = day(1, hosts=3)
    is_lost = (records.host == "10.0.0.2") & records.ts.between(MIDNIGHT + DAY + 7200, MIDNIGHT + DAY + 10_800)
    found = office.explain(records[~is_lost], k=1)
    empty = found[found.records == 0]
    assert (len(empty), set(empty.host), empty.anomaly.sum()) == (12, {"10.0.0.2"}, 12)
    assert set(empty.reason_1) == {"windows without records"}
    assert np.count_nonzero(empty.urgency) == 1
    assert "no record of 10.0.0.4" in caplog.text


@pytest.mark.parametrize("ahead", [7200, 3650 * DAY])
@pytest.mark.parametrize("host", ["10.0.0.2", "10.0.9.9"])
def test_a_last_record_from_the_future_makes_nobody_silent(office, host, ahead):
    records = day(1, hosts=3)
    records = records[: np.searchsorted(records.ts, MIDNIGHT + DAY + 7200) + 1]
    found = features_of(office.stage, pd.concat([records, scan(host, records.ts.max() + ahead, count=1)]))
    assert (len(found), found.records.min()) == (24 * 3 + 2, 1)


def test_a_host_that_is_gone_gives_a_bounded_number_of_rows(office):
    found = features_of(office.stage, pd.concat([day(1, hosts=1)[:200], day(400, hosts=1)[:200]]))
    assert np.count_nonzero(found.records == 0) == LONGEST


def test_a_host_that_was_sometimes_silent_in_training_is_not_missed():
    records = connections(hosts=2)
    sparse = records[(records.host == "10.0.0.1") | (records.ts // 300 % 9 > 0)]
    assert train_on_windows(sparse).stage.inner.expected == ("10.0.0.1",)


def test_a_live_log_that_stops_gives_alerts_while_nothing_comes(office, monkeypatch):
    clock = [0]
    monkeypatch.setattr(watermark, "our_time", lambda: clock[0])

    def records():
        yield from (from_memory(day(1, hosts=1)[:200]), PAUSE)
        clock[0] = 3600 * SECOND
        yield PAUSE

    rows = as_table(live(office.stage, records())).to_pandas()
    assert 10 <= np.count_nonzero(rows.records == 0) <= 12


def test_a_live_stream_a_file_and_a_restart_give_the_same_windows(office, monkeypatch):
    records = pd.concat([day(1)[-1500:], day(2)[:1500], calls(np.arange(DAY - 9000, DAY + 9000, 61))])
    records = records[(records.host != "10.0.0.3") | (records.ts // 3000 % 3 > 0)].sort_values("ts")
    whole, chunks = as_table(office.stage([from_memory(records)])), list(in_chunks(from_memory(records), 97))
    monkeypatch.setattr(watermark, "our_time", lambda: 0)
    paused = live(office.stage, (each for chunk in chunks for each in (chunk, PAUSE)))
    assert repr(as_table(paused).to_pylist()) == repr(whole.to_pylist())
    monkeypatch.setattr(backlog, "HELD_BYTES", 20_000)
    assert repr(as_table(with_restarts(office.stage, chunks)).to_pylist()) == repr(whole.to_pylist())


def test_an_entity_of_two_columns_has_windows_for_each_pair(tmp_path):
    train_on_windows(connections(2, hosts=2), entity=["host", "state"]).save(tmp_path / "pairs")
    records = connections(1, seed=1, hosts=2)
    found = Detector.load(tmp_path / "pairs").explain(records, k=0)
    assert (
        found.groupby(["host", "state"]).records.sum().to_dict() == records.groupby(["host", "state"]).size().to_dict()
    )


def test_counts_over_the_whole_input_get_a_note_if_it_is_of_another_size(caplog):
    detector = train_on_windows(connections(1, hosts=40), window=None)
    detector.score(connections(1, seed=1, hosts=40))
    assert "as many records" not in caplog.text
    detector.score(connections(2, seed=1, hosts=40))
    assert "2 times as many records as training" in caplog.text


def test_neither_allowed_records_nor_one_wrong_time_make_a_host_seem_silent(office, tmp_path):
    records = day(1)[:3000]
    records.loc[(records.host == "10.0.0.2") & records.index.to_series().between(500, 2500), "peer"] = "9.9.9.9"
    records.loc[1000, "ts"] += 400 * DAY
    (tmp_path / "allow.txt").write_text("peer=9.9.9.9")
    ranked = office.with_fpr(0.9).rank(records, allow=tmp_path / "allow.txt").set_index("host")
    kept = records[records.peer != "9.9.9.9"]
    assert ranked.windows.to_dict() == (kept.ts // 300).groupby(kept.host).nunique().to_dict()
