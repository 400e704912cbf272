"""A shared copy names no entity, and scores alike."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from ocad import AnomalyClassifier, Detector
from ocad.compat.former_context import FormerHabits, Habit
from tests.making import connections, flows, readings, scan

PEERS = ["alpha-db", "bravo-web", "charlie-vpn"]


def share(ocad, rows, **keys):
    """A detector on these rows, its copy as read from its file, and that file's text."""
    estimator = AnomalyClassifier(fpr=0.02, data_params=keys | {"epoch_steps": 2}, trainer_params={"max_epochs": 1})
    estimator.fit(rows).detector_.save("own.safetensors")
    ocad("inspect", "detector=own.safetensors", "share=copy.safetensors").succeeded()
    return Detector.load("own.safetensors"), Detector.load("copy.safetensors"), Path("copy.safetensors").read_bytes()


def named(names, content):
    return [name for name in set(names) if name.encode() in content]


def assert_alike(own, copy, rows):
    """But for a digest where a reason gives a name from training."""
    expected, found = (each.explain(rows, k=3) for each in (own, copy))
    assert expected.anomaly.any()
    has_digest = found.astype(str).apply(lambda column: column.str.contains(r"#[0-9a-f]{16}\."))
    pd.testing.assert_frame_equal(found.mask(has_digest, expected), expected, check_dtype=False)
    return expected, has_digest


def test_a_copy_on_hosts_gives_the_same_alerts_reasons_silences_and_fingerprints(ocad, windows_file, caplog):
    shown = ocad("inspect", f"detector={windows_file}", "share=copy.safetensors").succeeded().out
    assert b"10.0.0." in windows_file.read_bytes()
    assert b"10.0.0." not in Path("copy.safetensors").read_bytes()
    assert "own habits: 12 known by a digest" in shown
    log = connections(hours=1, seed=1, hosts=13).query("host != '10.0.0.3'")
    log = log[(log.host != "10.0.0.2") | (log.ts < log.ts.median())]
    log = pd.concat([log, scan("10.0.0.5", log.ts.median())]).sort_values("ts")
    expected, has_digest = assert_alike(Detector.load(windows_file), Detector.load("copy.safetensors"), log)
    assert set(expected.query("records == 0").host) == {"10.0.0.2"}
    assert not has_digest.any(axis=None)
    assert "no record of 1 unnamed entity" in caplog.text


def test_each_copy_has_its_own_salt_and_can_be_shared_again(ocad, windows_file):
    for source, copy in ((windows_file, "a"), (windows_file, "b"), ("a", "c")):
        ocad("inspect", f"detector={source}", f"share={copy}").succeeded()
    first, second, again = map(Detector.load, "abc")
    assert set(first.stage.habits.entities).isdisjoint(second.stage.habits.entities)
    pd.testing.assert_frame_equal(*(each.explain(connections(hours=1, seed=1)) for each in (first, again)))


def test_entities_of_several_columns_are_hidden_among_the_peers_too(ocad):
    def log(**keys):
        rows = connections(hosts=3, **keys).drop(columns="peer")
        rows["host"] = rows.host.map(lambda address: PEERS[int(address[-1]) - 1])
        called = np.random.default_rng(0).choice([*PEERS, "delta-printer", "alpha-db?token=s3cr3t"], len(rows))
        return rows.assign(site="oslo-north", calls=called, action=np.where(rows.bytes % 2, "ping alpha-db", "copy"))

    own, copy, content = share(ocad, log(), entity=["host", "site"], window="5m")
    assert "share of calls=delta-printer" in own.encoder.names
    assert not named([*PEERS, "delta-printer", "oslo-north"], content)
    assert "share of action=copy" in copy.encoder.names
    later = log(hours=1, seed=1)
    later.loc[200:260, "calls"] = "echo-new"
    assert_alike(own, copy, later)


def test_a_series_hides_its_entities_and_the_categories_that_name_them(ocad):
    def series(seed):
        parts = (readings(200, seed + at, level=50 * at).assign(unit=name) for at, name in enumerate(PEERS))
        rows = pd.concat(parts).sort_values("time", kind="stable").reset_index(drop=True)
        feeders = [*PEERS, " alpha-db", "-", "alpha-db?token=s3cr3t"]
        return rows.assign(fed_by=np.random.default_rng(seed).choice(feeders, len(rows)))

    own, copy, content = share(ocad, series(0), time="time", entity="unit")
    assert not named(PEERS, content)
    later = series(5)
    later.loc[300, "value"], later.loc[400, "fed_by"] = 1000, "echo-new"
    assert_alike(own, copy, later)
    ocad("export", "detector=copy.safetensors", "output=model.onnx").refused("fed_by", "digests")


@pytest.mark.parametrize(
    "keys", [{"drop": ["ts"]}, {"entity": "host", "window": "5m"}, {"entity": ["host", "job"], "drop": ["ts"]}]
)
def test_hosts_are_hidden_by_their_short_names_too_and_without_being_entities(ocad, keys):
    rows = connections(hosts=3).drop(columns="peer")
    short = rows.host.map(lambda address: PEERS[int(address[-1]) - 1])
    rows = rows.assign(host=short + ".corp.example", login=short.str.upper() + "$", folder=short + "-home")
    rows["job"] = np.arange(len(rows)) % 100
    own, copy, content = share(ocad, rows, **keys)
    assert named(PEERS, Path("own.safetensors").read_bytes())
    assert not named(PEERS, content.lower())
    assert_alike(own, copy, rows.assign(bytes=rows.bytes * 100))


def test_addresses_that_are_categories_are_hidden(ocad):
    rows, later = (each.replace("10.0.0.", "192.168.100.10", regex=True) for each in (flows(400), flows(200, seed=1)))
    own, copy, content = share(ocad, rows.assign(agent="Chrome/120.0.0.0"), categorical=["host"])
    assert not named(rows.host, content)
    assert b"Chrome/120.0.0.0" in content
    assert_alike(own, copy, later.assign(agent="Chrome/120.0.0.0"))


def test_a_column_that_is_named_after_an_entity_is_pointed_out(ocad):
    rows = readings(300).assign(unit="alpha-db").rename(columns={"value": "load of alpha-db"})
    share(ocad, rows, time="time", entity="unit")
    assert "needs load of alpha-db" in ocad("inspect", "detector=own.safetensors", "share=again").err


@pytest.mark.parametrize("entities", [("7.0", "a\0 b"), ("7", "7.0", "07"), ("7.0", "07")])
def test_hidden_habits_match_other_spellings_as_plain_ones_do(entities):
    each = range(len(entities) + 1)
    plain = FormerHabits(entities, tuple((Habit(at, 1),) for at in each), ((),) * len(each), ((),) * len(each), ())
    owners = pa.array([*entities, "7", "007", "a\0b", "8"])
    centres = [habits.of("centre", habits.positions(owners)).ravel() for habits in (plain, plain.hidden("0" * 16))]
    assert list(centres[0][: len(entities)]) == list(each[:-1])
    np.testing.assert_array_equal(*centres)
