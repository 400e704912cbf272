import json
import os

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from ocad import Detector, InputError
from ocad.data import UserTable
from ocad.features.times.clock import Clock
from ocad.features.windows import backlog
from ocad.tables import ReadOptions, find_files, read_chunks
from ocad.tables.memory import from_memory
from tests.making import connections, scan
from tests.packets.making import frame, pcap
from tests.running import read_json, read_scores

WINDOWS = ["data=table", "model=graded", "logger=none", "output_dir=run"]


def windows_of(stage, files):
    chunks = stage(read_chunks(find_files(files), ReadOptions()))
    return pa.Table.from_batches([chunk.batch for chunk in chunks]).to_pandas()


def test_the_features_are_what_their_names_say(windows_file, tmp_path):
    records = pd.concat([connections(1, seed=1), scan("10.0.0.3", 1_699_999_500)]).sort_values("ts")
    records.to_csv(tmp_path / "log.csv", index=False)
    found = windows_of(Detector.load(windows_file).stage, tmp_path / "log.csv").set_index(["window_start", "host"])
    starts = pd.to_datetime(records.ts // 300 * 300, unit="s").dt.strftime("%Y-%m-%dT%H:%M:%SZ")
    groups = records.groupby([starts, "host"])
    expected = {
        "records": groups.size(),
        "distinct peer": groups.peer.nunique(),
        "most records with one peer": groups.peer.agg(lambda peers: peers.value_counts().max()),
        "distinct dst_port": groups.dst_port.nunique(),
        "records with a rare state": groups.state.agg(lambda states: (states == "REJ").sum()),
        "share of dst_port=443": groups.dst_port.agg(lambda ports: (ports == 443).mean() if len(ports) > 4 else np.nan),
        "total bytes": groups.bytes.sum(),
        "highest bytes": groups.bytes.max(),
        "records with no bytes": groups.bytes.agg(lambda sizes: (sizes == 0).sum()),
    }
    assert list(found.index) == list(groups.size().index)
    for name, values in expected.items():
        np.testing.assert_allclose(found[name], values.astype(float), err_msg=name)
    scan("10.0.0.3", 1_699_999_500, count=101, seconds=101).to_csv(tmp_path / "beacon.csv", index=False)
    beacon = windows_of(Detector.load(windows_file).stage, tmp_path / "beacon.csv")
    assert beacon["regularity of gaps"].item() == pytest.approx(0.99)
    assert found["regularity of gaps"].median() < 0.55


@pytest.mark.parametrize("held", [backlog.HELD_BYTES, 20_000], ids=["in memory", "on disk"])
def test_neither_order_nor_files_nor_format_change_the_windows(windows_file, tmp_path, monkeypatch, held):
    records, stage = connections(3, seed=2), Detector.load(windows_file).stage
    records.to_csv(tmp_path / "whole.csv", index=False)
    whole = windows_of(stage, tmp_path / "whole.csv")
    shuffled = records.sample(frac=1, random_state=0)
    for part in range(8):
        shuffled[part::10].to_csv(tmp_path / f"part{part}.csv.gz", index=False)
    times = pd.to_datetime((shuffled.ts * 1e6).round().astype(int), unit="us", utc=True).dt.tz_convert("Asia/Tokyo")
    shuffled.assign(ts=times)[8::10].to_parquet(tmp_path / "part8.parquet")
    shuffled.assign(ts=times.astype(str))[9::10].to_json(tmp_path / "part9.json", orient="records", lines=True)
    monkeypatch.setattr(backlog, "HELD_BYTES", held)
    pd.testing.assert_frame_equal(windows_of(stage, tmp_path / "part*"), whole)


def test_either_key_works_alone_and_the_parts_follow_time(tmp_path):
    connections(hosts=40, hours=2).sample(frac=1, random_state=0).to_csv(tmp_path / "log.csv", index=False)
    by_host, by_time = (
        UserTable(train=tmp_path / "log.csv", holdout=0, **key) for key in ({"entity": "host"}, {"window": "1m"})
    )
    assert (len(by_host.train), len(by_time.train)) == (40, 120)
    assert "distinct host against usual" in by_time.encoder.names
    fit, calibration = (part.categories("window_start") for part in (by_time.normal.fit, by_time.normal.calibration))
    assert max(fit) < min(calibration)


@pytest.mark.parametrize(
    "cells",
    [
        ["1700000000.5", "1700090000"],
        ["1700000000500", "1700090000000"],
        ["2023-11-14T23:13:20.500000+0100", "2023-11-16T00:13:20.000000+0100"],
        ["2023-11-14 22:13:20.5", "2023-11-15T23:13:20Z"],
        ["2023/11/14 22:13:20.500000", "2023/11/15 23:13:20.000000"],
        ["14.11.2023 22:13:20.500", "15.11.2023 23:13:20.000"],
        ["11/14/2023 22:13:20.500", "11/15/2023 23:13:20.000"],
    ],
)
def test_times_are_read_as_programs_write_them(cells):
    chunk = from_memory({"t": cells})
    assert Clock.fit(chunk, "t").read(chunk).tolist() == [1_700_000_000_500_000, 1_700_090_000_000_000]


def test_a_date_that_reads_two_ways_names_the_key():
    with pytest.raises(InputError, match=r"data\.time_format='%d/%m/%Y %H:%M'"):
        Clock.fit(from_memory({"t": ["01/02/2024 10:00", "03/02/2024 10:00"]}), "t")


def test_a_window_is_an_anomaly_if_a_record_is(ocad):
    attack = scan("10.0.0.3", 1_700_001_000).assign(label="scan")
    pd.concat([connections().assign(label="normal"), attack]).to_csv("log.csv", index=False)
    keys = ["data.entity=host", "data.window=5m", "data.label=label", "data.categorical=[state]"]
    ocad("train", *WINDOWS, "data.train=log.csv", *keys, "data.epoch_steps=5").succeeded()
    metrics = read_json("run/metrics.json")
    assert (metrics["groups"]["scan"]["anomalies"], metrics["aupr"]) == (2, 1)
    ocad("evaluate", "detector=run", "output_dir=again").succeeded()
    ocad("evaluate", "detector=run", "data.test=log.csv", "output_dir=all").succeeded()
    assert read_json("again/metrics.json")["rows"] == metrics["rows"]
    assert read_json("all/metrics.json")["rows"] == 6 * 12 * 12


def test_mistakes_in_the_keys_are_named(ocad):
    connections(1).drop(columns="ts").to_csv("log.csv", index=False)
    ocad("train", *WINDOWS, "data.train=log.csv", "data.window=5m").refused("data.time")
    ocad("train", *WINDOWS, "data.train=log.csv", "data.window=soon").refused("data.window", "5m")
    ocad("train", *WINDOWS, "data.train=log.csv", "data.entity=hots").refused("data.entity", "host")
    for form in ("%Q", "%Y-%Y", "iso"):
        with pytest.raises(InputError, match="%d/%m"):
            UserTable(train="log.csv", window="5m", time_format=form)


def test_a_captures_packets_are_counted(tmp_path):
    packets = [(1_700_000_000 + number, frame(1, 2, ports=(5000, 1 + number % 7))) for number in range(100)]
    (tmp_path / "a.pcap").write_bytes(pcap(packets))
    found = windows_of(UserTable(train=tmp_path / "a.pcap", entity="src", window="10s").stage, tmp_path / "a.pcap")
    assert (set(found.src), set(found.records), set(found["distinct dst_port"])) == ({"10.0.0.1"}, {10}, {7})


def test_suricatas_flags_are_categories_and_an_absent_one_is_not_set(tmp_path):
    events = [
        {"size": n % 7, "tcp": {"tcp_flags": ("16", "02")[n % 2]} | ({"syn": True} if n % 3 else {})} for n in range(99)
    ]
    (tmp_path / "eve.json").write_text("\n".join(map(json.dumps, [*events, {"size": 1, "tcp": {"tcp_flags": "1b"}}])))
    columns = {column.name: column for column in UserTable(train=tmp_path / "eve.json").encoder.columns}
    assert columns["tcp.tcp_flags"].kind == "categorical"
    assert (columns["tcp.syn"].kind, columns["tcp.syn"].fill) == ("binary", 0)


@pytest.mark.parametrize(
    ("name", "entity"),
    [
        ("argus.binetflow", "SrcAddr"),
        ("suricata_eve.json", "src_ip"),
        ("ctu_conn.log.labeled", "id.orig_h"),
        ("iot23_conn.log.labeled", "id.orig_h"),
    ],
)
def test_every_record_of_a_real_log_is_in_one_window(ocad, real, name, entity):
    log = real(f"logs/formats/{name}")
    (records,) = read_chunks([log], ReadOptions())
    labels = ",".join(name for name in records.names if "label" in name.lower())
    keys = [f"data.train={log}", f"data.entity={entity}", "data.window=10s", f"data.drop=[{labels}]"]
    ocad("train", *WINDOWS, *keys, "trainer.max_epochs=1", "data.epoch_steps=2").succeeded()
    ocad("score", "detector=run", f"input={log}", "output=out.csv", "report=out.html").succeeded()
    counts = read_scores("out.csv").groupby(entity).records.sum()
    assert counts.to_dict() == records.batch.to_pandas()[entity].value_counts().to_dict()


def test_bad_workstations_rank_above_clean_ones(ocad, real):
    logs, keys = real("logs/workstations"), ["data.entity=id.orig_h", "data.window=5m", "fpr=0.01"]
    ocad("train", *WINDOWS, f"data.train={logs}/normal", *keys).succeeded()
    ocad("score", "detector=run", f"input={logs}/later", "by=[id.orig_h]", "output=hosts.csv").succeeded()
    assert set(read_scores("hosts.csv")["id.orig_h"][:3]) == {"192.168.1.195", "172.16.1.11", "192.168.1.107"}
    ocad("score", "detector=run", f"input={logs}/later/clean*", "output=clean.csv").succeeded()
    assert read_scores("clean.csv").anomaly.mean() <= 0.03


def test_a_servers_beacon_and_widest_scanners_are_among_the_first_twenty(ocad, real):
    logs, keys = real("logs/server"), ["data.entity=id.orig_h", "data.window=5m", "model.contamination=0.05"]
    ocad("train", *WINDOWS, f"data.train={logs}/2024-04-19", *keys).succeeded()
    ocad("score", "detector=run", f"input={logs}/2024-04-20", "by=[id.orig_h]", "top=20", "output=top.csv").succeeded()
    assert {"73.54.23.243", "165.154.254.36", "80.66.66.145"} <= set(read_scores("top.csv")["id.orig_h"])


@pytest.mark.parametrize(
    ("columns", "first"),
    [
        ({"date": "%d/%m/%Y", "time": "%H:%M:%S"}, "2024-02-28T23:00:00Z"),
        ({"time": "%H:%M:%S", "date": "%Y-%m-%d"}, "2024-02-28T23:00:00Z"),
        ({"time": "%Y-%m-%d %H:%M:%S,250"}, "2024-02-28T23:00:00Z"),
        ({"time": "%b %d %H:%M:%S"}, "2024-02-28T23:00:00Z"),
    ],
)
def test_windows_go_on_over_midnight_into_a_leap_day(tmp_path, columns, first):
    times = pd.date_range("2024-02-28 23:00", periods=720, freq="10s")
    records = pd.DataFrame({name: times.strftime(form) for name, form in columns.items()})
    records.assign(level=np.random.default_rng(0).random(720)).to_csv(tmp_path / "log.csv", index=False)
    os.utime(tmp_path / "log.csv", (0, times[-1].timestamp()))
    found = windows_of(UserTable(train=tmp_path / "log.csv", window="1m").stage, tmp_path / "log.csv")
    assert (len(found), set(found.records), found.window_start[0]) == (120, {6}, first)


def test_json_without_a_key_that_all_training_records_had_is_refused(windows_file):
    records = connections(1).rename(columns={"bytes": "size"}).to_dict("records")
    with pytest.raises(InputError, match="lacks bytes"):
        Detector.load(windows_file).score(records)


def test_a_reason_names_the_rare_port_that_most_records_have(windows_file):
    records = scan("10.0.0.3", 1_699_999_500, count=12, seconds=290).assign(dst_port=4444, state="SF", bytes=400)
    records.loc[0, "dst_port"] = 4445
    (found,) = Detector.load(windows_file).explain(records, k=5).to_dict("records")
    reasons = {found[f"reason_{rank}"]: found[f"value_{rank}"] for rank in range(1, 6)}
    assert (found["records"], reasons["records with a rare dst_port"]) == (12, "12 (mostly 4444)")


def test_a_time_without_a_zone_is_in_utc_whatever_the_one_before_it_has():
    chunk = from_memory({"t": ["2023-11-14T23:13:20+01:00", "2023-11-14 22:13:20", "2023-11-14T22:13:20.5"]})
    assert Clock("t").read(chunk).tolist() == [1_700_000_000_000_000] * 2 + [1_700_000_000_500_000]
