"""A report gives the epochs, and says which runs `max_epochs` cut off."""

import re
import shutil
from pathlib import Path

import pandas as pd
import pytest

from ocad.evaluation.report import write_report
from ocad.evaluation.summary import Run, Summary
from tests.running import ROOT, read_json

SMALL = ["model.width=8", "logger=none"]
STILL = ["model.learning_rate=1e-30", "trainer.warmup_steps=0", "trainer.patience=2"]  # no epoch beats the first


def test_only_a_run_that_would_have_gone_on_is_cut_off(ocad):
    keys = ["-m", *SMALL, *STILL, "trainer.max_epochs=2,3,9", "output_dir=sweep"]
    printed = ocad("train", *keys).succeeded().out
    table = pd.read_csv("sweep/summary.csv")
    assert table[["epochs", "cut_off"]].to_numpy().tolist() == [[2, 1], [3, 0], [3, 0]]
    assert table.notes.fillna("").tolist() == ["hit max_epochs (seed 0)", "", ""]
    assert re.search(r"epochs +notes.*\n.*\n 2 .* 2 +hit max_epochs \(seed 0\)", printed)
    assert "1 of 3 run(s) hit trainer.max_epochs" in printed


def test_a_run_that_is_trained_further_until_it_converges_is_no_longer_cut_off(ocad):
    for epochs, is_cut_off in ((2, True), (9, False)):
        printed = ocad("train", *SMALL, *STILL, f"trainer.max_epochs={epochs}", "output_dir=run").succeeded().out
        assert bool(re.search("Trained .* hit trainer.max_epochs", printed)) is is_cut_off
        assert read_json("run/status.json")["cut_off"] is is_cut_off


def test_a_callback_that_stops_a_run_in_its_last_epoch_has_not_cut_it_off(ocad):
    keys = ["callbacks=early_stopping", "callbacks.early_stopping.patience=1", "model.learning_rate=1e-30"]
    ocad("train", *SMALL, *keys, "trainer.max_epochs=2", "output_dir=run").succeeded()
    assert (read_json("run/metrics.json")["epochs"], read_json("run/status.json")["cut_off"]) == (2, False)


def test_a_fixed_schedule_and_a_baseline_are_not_cut_off(ocad):
    keys = ["-m", "model=cells,graded,knn", "data.epoch_steps=2", "logger=none", "output_dir=sweep"]
    assert "max_epochs" not in ocad("train", *keys).succeeded().out
    table = pd.read_csv("sweep/summary.csv")
    assert table.epochs.tolist() == pytest.approx([4, 4, float("nan")], nan_ok=True)
    assert not table.cut_off.any()


@pytest.mark.parametrize(
    ("folder", "epochs", "cut_off"),
    [("format1/run", 2, 1), ("format2/run", 2, 1), ("format1/graded_run", 8, 0), ("format2/graded_run", 4, 0)],
)
def test_a_stored_run_that_does_not_say_is_judged_by_its_epochs(ocad, folder, epochs, cut_off):
    shutil.copytree(ROOT / "tests/fixtures" / folder, "run")
    ocad("report", "runs=run").succeeded()
    assert pd.read_csv("run/summary.csv")[["epochs", "cut_off"]].to_numpy().tolist() == [[epochs, cut_off]]
    config = Path("run/config.yaml")
    config.write_text(config.read_text().replace(f"max_epochs: {epochs}", "max_epochs: 99"))
    assert "max_epochs" not in ocad("report", "runs=run").succeeded().out


def test_a_ranking_over_data_sets_gives_the_epochs_and_marks_what_was_cut_off(tmp_path):
    epochs = {("a", 0): 10, ("a", 1): 20, ("b", 0): 30, ("b", 1): 50}
    runs = []
    for (data, seed), count in epochs.items():
        keys = {"data.train": data, "seed": seed}
        network = {"aupr": 0.7, "epochs": count, "groups": {}}
        runs.append(Run("job", keys | {"model": "theory"}, [], network, test_rows=data, is_cut_off=count == 50))
        runs.append(Run("job", keys | {"model": "knn"}, [], {"aupr": 0.6, "groups": {}}, test_rows=data))
    write_report(Summary.of(runs), tmp_path)
    ranking = pd.read_csv(tmp_path / "comparison.csv").fillna({"epochs": 0})
    assert ranking[["method", "epochs", "cut_off"]].to_numpy().tolist() == [["theory", 27.5, 1], ["knn", 0, 0]]
    latex = (tmp_path / "comparison.tex").read_text()
    for line in (
        r"a & \textbf{0.700 $\pm$ 0.000} &",
        r"b & \textbf{0.700 $\pm$ 0.000{*}} &",
        "Epochs & 27.5 & -",
        r"max\_epochs & 1 & 0",
    ):
        assert line in latex
    assert r"40 & hit max\_epochs (seed 1)" in (tmp_path / "summary.tex").read_text()
    for name in ("summary.md", "report.html"):
        for words in ("hit max_epochs (seed 1)", "27.5", "before they converged: theory."):
            assert words in (tmp_path / name).read_text()
