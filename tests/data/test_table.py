import subprocess
import sys
from collections import Counter

import numpy as np
import pandas as pd
import pytest
import torch

from ocad import Detector
from ocad.data.table import UserTable
from ocad.features.texts import Text
from ocad.models.theory import TheoryClassifier
from ocad.tables.names import numbered
from ocad.training import Loop, fit
from tests.making import QUICK, flows, labelled_flows
from tests.running import ROOT, read_json, read_scores

TABLE = ["data=table", "model=theory", "data.train=a.csv", *QUICK, "output_dir=run"]


def test_a_run_says_what_it_made_of_each_column(ocad):
    flows(300).assign(bytes=lambda table: table.bytes.mask(table.index % 9 == 0)).to_csv("a.csv")
    printed = ocad("train", *TABLE).succeeded().out
    for line in (
        "number: duration, packets, bytes, secure",
        "category: service (3)",
        "left out, but shown in alerts: Unnamed: 0 (identifier), host (address)",
    ):
        assert line in printed
    assert read_json("run/metrics.json")["aupr"] is None
    assert list(read_scores("run/scores.csv")) == ["row", "score", "p_value", "anomaly"]


def test_keys_overrule_the_guesses(ocad):
    flows(300).to_csv("a.csv", index=False)
    ocad("train", *TABLE, "data.categorical=[HOST,packets]", "data.drop=[bytes]").succeeded()
    kinds = {column.name: column.kind[:3] for column in Detector.load("run").encoder.columns}
    assert kinds == {"host": "cat", "duration": "num", "packets": "cat", "secure": "bin", "service": "cat"}


def test_labelled_anomalies_test_unless_they_are_seen(tmp_path):
    labelled_flows().to_csv(tmp_path / "a.csv", index=False)
    data = UserTable(train=str(tmp_path / "a.csv"), label="kind", seen=["long"])
    assert Counter(data.train.groups) == {"normal": 320, "long": 20}
    assert Counter(data.test.groups) == {"normal": 80, "long": 20, "heavy": 40}


def test_several_files_are_one_table_in_file_order(tmp_path):
    flows(100).to_csv(tmp_path / "day1.csv", index=False)
    flows(100, 1).iloc[:, ::-1].to_csv(tmp_path / "day2.csv", index=False, sep=";", decimal=",")
    data = UserTable(train=str(tmp_path / "day*.csv"))
    assert data.test.rows.whole().numbers("duration").tolist() == flows(100, 1).duration[60:].tolist()


def test_duplicates_shared_with_the_test_rows_are_counted(ocad):
    flows(200).to_csv("a.csv", index=False)
    flows(200)[:30].assign(packets=lambda table: table.packets + (table.index >= 12)).to_csv("b.csv", index=False)
    assert "12 of the 30 test rows are duplicates" in ocad("train", *TABLE, "data.test=b.csv").succeeded().err


@pytest.mark.parametrize(
    ("columns", "keys", "message"),
    [
        ({}, [], "Column kind looks like a label"),
        ({"kind": None, "Label": 0}, [], "Column Label looks like a label"),
        ({"rule": [0] * 400 + [3, 4] * 40}, ["data.label=kind"], "Column rule gives the label away"),
        ({}, ["data.label=kynd"], "Did you mean kind?"),
        ({}, ["data.label=kind", "data.normal=fine"], "data.normal=fine is not in column kind"),
        ({"kind": ["a", "b"] * 240}, ["data.label=kind"], "data.normal=VALUE"),
        ({"kind": ["normal"] * 479 + [""]}, ["data.label=kind"], "row 480: column kind is empty"),
        ({}, ["data.label=kind", "data.seen=[short]"], "no group short"),
        ({}, ["data.group=kind"], "data.group needs data.label"),
        ({}, ["data.label=kind", "data.numeric=[service]"], "line 2, column service"),
    ],
)
def test_doubt_about_a_label_or_a_column_stops_the_run(ocad, columns, keys, message):
    labelled_flows().assign(**columns).to_csv("a.csv", index=False)
    ocad("train", *TABLE, *keys).refused(message)


@pytest.mark.parametrize("name", ["cicids2017_benign.csv.gz", "cicids2017_with_addresses.csv"])
def test_cic_ids_files_train_and_score_as_they_are(ocad, real, name):
    path = real(f"tables/{name}")
    ocad(
        "train", "data=table", "model=theory", f"data.train={path}", "data.label=Label", *QUICK, "output_dir=run"
    ).succeeded()
    kinds = {column.name: column.kind for column in Detector.load("run").encoder.columns}
    assert kinds["Destination Port"] == "port"
    assert "Fwd Header Length.1" in kinds
    assert not {"Flow ID", "Source IP", "Timestamp"} & kinds.keys()
    ocad("score", "detector=run", f"input={path}", "output=out.csv").succeeded()
    assert read_scores("out.csv").anomaly.mean() < 0.1


def test_unsw_stops_at_attack_cat(ocad, real):
    table = ["data=table", "model=theory", f"data.train={real('tables/unsw_nb15.csv.gz')}", "data.label=label"]
    ocad("train", *table).refused("attack_cat gives the label away")


def test_unsw_keeps_the_rate_at_random_and_drifts_in_file_order(ocad, real):
    table, rates = {"train": str(real("tables/unsw_nb15.csv.gz")), "label": "label", "group": "attack_cat"}, []
    for seed in range(5):
        data = UserTable(**table, seed=seed)
        detector = fit(TheoryClassifier(width=32), data, Loop(max_epochs=2)).detector
        scores = detector.score(data.test.rows[~data.test.is_anomaly].whole().batch.to_pandas())
        rates.append([detector.with_fpr(fpr).calibration.flags(scores).mean() for fpr in (0.01, 0.05)])
    strict, loose = np.mean(rates, axis=0)
    assert 0.005 <= strict <= 0.013
    assert 0.025 <= loose <= 0.056
    keys = [f"data.{key}={value}" for key, value in table.items()]
    keys += ["data.split=ordered", "data.holdout=0.6", "model=theory", "logger=none"]
    assert "Drift" in ocad("train", "data=table", *keys).succeeded().err


def test_dataframes_train_and_test_as_their_files_do(tmp_path):
    tables = {"train": flows(300), "test": labelled_flows(seed=1), "anomalies": labelled_flows(seed=2)[-9:]}
    tables["test"] = tables["test"][tables["test"].columns[::-1]]
    for name, rows in tables.items():
        rows.to_csv(tmp_path / f"{name}.csv", index=False)
    in_memory, in_files = (
        UserTable(**tables, label="kind"),
        UserTable(**{n: tmp_path / f"{n}.csv" for n in tables}, label="kind"),
    )
    assert all(map(torch.equal, in_memory.fitting, in_files.fitting))
    assert len(in_memory.fitting[1]) == 9
    assert in_memory.test.fingerprint() == in_files.test.fingerprint()


def test_a_matrix_holds_quantities_and_may_have_its_label_in_a_column():
    rows = np.c_[np.arange(100), np.random.default_rng(0).random(100), np.arange(100) >= 90]
    data = UserTable(train=rows[:80], test=rows[80:], label=numbered(3)[2])
    assert (data.encoder.width, len(data.test), data.test.is_anomaly.sum()) == (2, 20, 10)


def test_training_on_many_sensors_says_little_in_the_users_words_and_warns_last(tmp_path):
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 44))).add_prefix("pressure_at_pump_")
    rows.assign(time=pd.date_range("2025", periods=200, freq="h"), attack_flag=0).to_csv(
        tmp_path / "a.csv", index=False
    )
    keys = ["data.time=time", "model=theory", "model.width=4", "trainer.max_epochs=1", "logger=none"]
    command = [sys.executable, ROOT / "train.py", "data=table", "data.train=a.csv", *keys]
    printed = subprocess.run(command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True).stdout
    lines = printed.splitlines()
    notes = [line for line in lines if line.startswith("Note: ")]
    assert len(lines) <= 25
    assert "number: pressure_at_pump_0, " in printed
    assert lines[-len(notes) :] == notes
    assert any("attack_flag looks like a label" in note for note in notes)
    assert not any("against usual" in line for line in lines[: -len(notes)])


def test_held_out_rows_without_labels_calibrate_and_labelled_ones_test():
    unlabelled, labelled = UserTable(train=flows(3000)), UserTable(train=labelled_flows(3000), label="kind")
    assert (len(unlabelled.normal.calibration), len(labelled.normal.calibration)) == (840, 240)
    assert set(unlabelled.normal.calibration.index).isdisjoint(
        [*unlabelled.normal.fit.index, *unlabelled.normal.validation.index]
    )


def test_a_held_out_copy_of_a_row_that_trains_does_not_calibrate():
    rows = flows(1000)
    data = UserTable(train=pd.concat([rows, rows], ignore_index=True))
    assert set(data.normal.calibration.index % 1000).isdisjoint(data.normal.fit.index % 1000)


def test_nothing_is_learnt_from_the_text_of_rows_that_calibrate():
    draws = np.random.default_rng(0)
    rows = flows(3000).assign(
        message=[f"job {number} was started by the daemon" for number in draws.zipf(1.2, 3000) % 2000]
    )
    data = UserTable(train=rows)
    (text,) = data.stage.texts
    assert text == Text.fit(data.normal.fit, data.normal.fit.whole(), "message")
    assert text.total == len(data.normal.fit) == 1920
