import hashlib
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from ocad.data import Adbench, AdbenchVectors, OddBench, OvrBench
from tests.making import QUICK
from tests.running import read_json


def table(path, normal=200, anomalies=20):
    """The first column numbers the rows."""
    Path(path).parent.mkdir(exist_ok=True)
    rows = np.c_[np.arange(normal + anomalies), np.random.default_rng(0).normal(size=(normal + anomalies, 2))]
    np.savez(path, X=rows, y=np.arange(len(rows)) >= normal)


def numbers(labelled):
    return set(labelled.rows.whole().batch.column(0).to_pylist())


def test_a_random_half_of_adbenchs_normal_rows_trains_and_all_else_tests(tmp_path):
    table(tmp_path / "t.npz")
    data, other = (Adbench(name="t", root=tmp_path, seed=seed) for seed in (0, 1))
    assert len(numbers(data.train)) == 100
    assert numbers(data.train) ^ numbers(data.test) == set(range(220))
    assert numbers(data.test[data.test.is_anomaly]) == set(range(200, 220))
    assert numbers(data.train) != numbers(other.train)


def test_known_anomalies_leave_the_test_rows(tmp_path):
    table(tmp_path / "t.npz")
    data = Adbench(name="t", root=tmp_path, known=50)
    assert (data.train.is_anomaly.sum(), data.test.is_anomaly.sum()) == (10, 10)
    assert not numbers(data.train) & numbers(data.test)


def test_oddbench_keeps_its_own_split_and_cuts_it(tmp_path):
    rows = np.arange(27_000.0)[:, None]
    np.savez(tmp_path / "t.npz", train=rows[:6000], test=rows[6000:], test_labels=rows[6000:, 0] >= 26_000)
    data = OddBench(name="t", root=tmp_path)
    assert (len(data.train), len(data.test)) == (5_000, 20_000)
    assert max(numbers(data.train)) < 6000 <= min(numbers(data.test))
    assert min(numbers(data.test[data.test.is_anomaly])) >= 26_000


def test_the_preset_sweeps_every_table_that_is_present(ocad):
    keys = ["experiment=adbench", "data.root=suite", "model=knn", "seed=0", "logger=none"]
    ocad("train", *keys).refused("There is no table in suite", "data.download=true")
    for name in ("1_a.b", "22", "my table"):
        table(f"suite/{name}.npz")
    ocad("train", *keys, "output_dir=sweep").succeeded()
    assert sorted(pd.read_csv("sweep/summary.csv")["data.name"]) == ["1_a.b", "22", "my table"]


def test_a_table_is_downloaded_only_on_request_and_only_with_its_checksum(ocad, mirror, monkeypatch):
    table("served/6_cardio.npz")
    keys = ["data=adbench", "data.root=suite", f"data.url={mirror}", *QUICK]
    ocad("train", *keys).refused("6_cardio.npz", "data.download=true")
    ocad("train", *keys, "data.download=true").refused("does not match its published checksum")
    ocad("train", *keys, "data.download=true", "data.name=cardio").refused("no checksum", "Did you mean 6_cardio?")
    checksum = hashlib.sha256(Path("served/6_cardio.npz").read_bytes()).hexdigest()
    monkeypatch.setattr(Adbench, "checksums", classmethod(lambda cls: {"6_cardio": checksum}))
    ocad("train", *keys, "data.download=true", "output_dir=run").succeeded()
    ocad("evaluate", "detector=run", "output_dir=again").succeeded()
    assert read_json("again/metrics.json")["aupr"] == read_json("run/metrics.json")["aupr"]


@pytest.mark.parametrize(
    ("suite", "option", "name"), [(OvrBench, "ovrbench", "BNG(cmc)"), (AdbenchVectors, "adbench_vectors", "NLP/a")]
)
def test_a_table_whose_sha256_nobody_has_is_checked_by_its_id_in_git(ocad, mirror, monkeypatch, suite, option, name):
    rows, path = np.random.default_rng(0).normal(size=(200, 2)), Path(f"served/{name}.npz")
    path.parent.mkdir(exist_ok=True)
    np.savez(path, X=rows, y=rows[:, 0] > 1, train=rows[:100], test=rows[100:], test_labels=rows[100:, 0] > 1)
    blob = subprocess.run(["git", "hash-object", path], capture_output=True, text=True, check=True).stdout.strip()
    keys = [f"experiment={option}", "data.root=suite", f"data.url={mirror}", "data.download=true", "seed=0", *QUICK]
    monkeypatch.setattr(suite, "checksums", classmethod(lambda cls: {name: "0" * 40}))
    ocad("train", *keys, "output_dir=wrong").refused("does not match its published checksum")
    assert not [each for each in Path("suite").rglob("*") if each.is_file()]
    monkeypatch.setattr(suite, "checksums", classmethod(lambda cls: {name: blob}))
    ocad("train", *keys, "output_dir=right").succeeded()
    assert suite.tables("suite") == [name]


def test_every_table_of_the_suites_has_its_checksum(real):
    index = pd.read_csv(real("adbench").parent / "suites_index.tsv.gz", sep="\t")
    listed = {}
    for suite in (Adbench, AdbenchVectors, OddBench, OvrBench):
        listed |= {f"{suite().url}/{name}.npz": checksum for name, checksum in suite.checksums().items()}
    urls = "https://raw.githubusercontent.com/" + index.repository + "/" + index.commit + "/" + index.path
    assert listed == dict(zip(urls, index.sha256.fillna(index.git_blob), strict=True))


@pytest.mark.parametrize("content", [b"", b"<html>", b"PK\x03\x04cut off"])
def test_a_damaged_file_is_named(ocad, content):
    Path("t.npz").write_bytes(content)
    ocad("train", "data=adbench", "data.root=.", "data.name=t").refused("t.npz is damaged")


@pytest.mark.parametrize(
    ("suite", "folder"), [(Adbench, "adbench"), (OddBench, "oddbench"), (OddBench, "oddbench_more")]
)
def test_the_checksums_are_those_of_the_real_tables(real, suite, folder):
    found = {path.stem: hashlib.sha256(path.read_bytes()).hexdigest() for path in real(folder).glob("*.npz")}
    assert found
    assert found.items() <= suite.checksums().items()
