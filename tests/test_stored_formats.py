"""What an earlier ocad stored still opens. The fixtures are never regenerated."""

import io
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import yaml

from ocad import Detector
from ocad.compat.detector_files import upgrade
from ocad.data import UserTable, Wdbc
from ocad.detector.storage import FORMAT_VERSION
from ocad.encoding.stored import encoder_from_json
from ocad.models import CellClassifier, GradedClassifier
from ocad.runs.folder import FORMAT_VERSION as RUN_FORMAT_VERSION
from ocad.runs.folder import read_runs
from tests.running import logged_epochs, read_json, read_scores

FIXTURES = Path(__file__).parent / "fixtures"
FORMATS = [FIXTURES / f"format{version}" for version in range(1, FORMAT_VERSION + 1)]
MODELS = ["theory", "geometric", "halfspace", "equality", "graded", "deep_svdd"]
DETECTORS = [folder / f"{model}.safetensors" for folder in FORMATS for model in MODELS]
DETECTORS += [folder / "cells.safetensors" for folder in FORMATS[3:]]
RUN_FORMATS = FORMATS[:RUN_FORMAT_VERSION]
RUN = ["data.max_rows=10", "model.width=4", "trainer.max_epochs=2", "logger=none", "output_dir=run"]
GRADED = ["model=graded", "model.width=4", "model.prototypes=8", "data.max_rows=10", "data.epoch_steps=2", *RUN[3:]]
BY_SWAPPING = ["share_1", "reason_2", "value_2", "normal_2", "share_2"]  # as that release worked out reasons
LEVEL_RUN = FIXTURES / "graded5/level_run"


def assert_same_weights(*runs):
    """A detector that is made anew gets today's guard, so its scores may differ beyond the training range.

    It also gets today's credit for each piece of `graded`, which is worked out from the weights after training.
    """
    states = (Detector.load(run).scorer.network.state_dict() for run in runs)
    torch.testing.assert_close(*({name: each[name] for name in each.keys() - {"spread", "aid"}} for each in states))


@pytest.mark.parametrize("path", DETECTORS, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_a_stored_detector_gives_the_scores_that_it_gave(path):
    folder, model = path.parent, path.stem
    detector, rows = Detector.load(path), pd.read_csv(folder / "rows.csv")
    expected = read_scores(folder / "scores.csv")
    np.testing.assert_allclose(detector.score(rows), expected[model], rtol=1e-4, atol=1e-5)
    np.testing.assert_allclose(detector.p_values(rows), expected[f"{model}_p"])


def test_a_stored_detector_knows_its_kinds_of_message_and_whose_they_were():
    detector, log = Detector.load(FIXTURES / "format8/firsts.safetensors"), FIXTURES / "format8/auth.log"
    expected = pd.read_csv(FIXTURES / "format8/auth.csv").score
    np.testing.assert_allclose(pd.concat(detector.score_file(log)).score, expected, rtol=1e-3, atol=0.02)
    assert list(detector.firsts(log).line) == [5, 21]


@pytest.mark.parametrize("folder", RUN_FORMATS, ids=lambda folder: folder.name)
def test_a_stored_run_is_reported_evaluated_skipped_and_resumed(folder, ocad):
    shutil.copytree(folder / "run", "run")
    aupr = pytest.approx(read_json("run/metrics.json")["aupr"], abs=1e-4)
    ocad("report", "runs=run").succeeded()
    assert pd.read_csv("run/summary.csv").aupr_mean[0] == aupr
    ocad("evaluate", "detector=run", "output_dir=again").succeeded()
    assert read_json("again/metrics.json")["aupr"] == aupr
    assert "Skipped" in ocad("train", *RUN).succeeded().out
    Path("run/status.json").write_text('{"status": "running"}')
    assert "Resuming" in ocad("train", *RUN).succeeded().out
    assert_same_weights(folder / "run", "run")


@pytest.mark.parametrize("folder", RUN_FORMATS, ids=lambda folder: folder.name)
def test_a_stored_run_trains_further_and_starts_a_new_one(folder, ocad):
    shutil.copytree(folder / "run", "run")
    ocad("train", *RUN, "optimizer=sgd").refused("different config")
    ocad("train", *RUN, "start_from=run", "model.learning_rate=1e-30", "output_dir=new").succeeded()
    assert_same_weights("run", "new")
    for run in ("run", "whole"):
        ocad("train", *RUN, "trainer.max_epochs=4", f"output_dir={run}").succeeded()
    assert logged_epochs("run") == [3, 4]
    stored, further, whole = (pd.read_csv(f"{run}/history.csv") for run in (folder / "run", "run", "whole"))
    pd.testing.assert_frame_equal(further.loc[:1, stored.columns], stored, check_exact=True)
    further, whole = further[stored.columns], whole[stored.columns]  # the stored epochs have no val_chance
    # The stored epochs ran on another processor, whose rounding can swap two near scores and so move a rank metric.
    ranked = ["val_aupr", "val_auroc"]
    pd.testing.assert_frame_equal(further.drop(columns=ranked), whole.drop(columns=ranked), rtol=1e-4)
    pd.testing.assert_frame_equal(further[ranked], whole[ranked], rtol=1e-3)


def test_a_stored_search_goes_on_from_the_points_that_it_had_drawn(ocad):
    shutil.copytree(FIXTURES / "search1", "search")
    space = ["model.width=interval(4,64)", "model.loss=hinge,logistic", "model.dropout=interval(0,0.5)"]
    keys = ["search=optuna", "search.trials=3", "search.seed=7", "trainer.max_epochs=1", "logger=none"]
    ocad("train", *space, *keys, "output_dir=search").succeeded()
    drawn = pd.DataFrame(read_json(FIXTURES / "search1/search.json")["points"])
    pd.testing.assert_frame_equal(pd.read_csv("search/trials.csv")[drawn.columns][:-1], drawn)


def test_a_run_of_the_former_graded_is_skipped_if_finished_and_else_trained_again(ocad):
    keys = ["model=graded", "model.width=4", "model.prototypes=8", "data.max_rows=10", "logger=none", "output_dir=run"]
    shutil.copytree(FIXTURES / "format1/graded_run", "run")
    assert "Skipped" in ocad("train", *keys).succeeded().out
    ocad("evaluate", "detector=run", "output_dir=again").succeeded()
    assert read_json("again/metrics.json")["aupr"] == pytest.approx(read_json("run/metrics.json")["aupr"], abs=1e-4)
    ocad("train", *keys, "model.depth=2").refused("model.depth=3, not 2")
    Path("run/status.json").write_text('{"status": "running"}')
    assert "training starts again" in ocad("train", *keys, "trainer.max_epochs=8").succeeded().err


def test_a_run_with_the_level_network_is_skipped_if_finished_and_else_trained_again(ocad):
    shutil.copytree(stored := FIXTURES / "format2/graded_run", "run")
    assert "Skipped" in ocad("train", *GRADED).succeeded().out
    ocad("train", *GRADED, "trainer.max_epochs=5").refused("cannot be trained further", "overwrite=true")
    ocad("train", *GRADED, "start_from=run", "output_dir=new").refused("level network")
    assert "Skipped" in ocad("train", *GRADED).succeeded().out
    Path("run/status.json").write_text('{"status": "running"}')
    assert "training starts again" in ocad("train", *GRADED).succeeded().err
    assert Path("run/former.ckpt").read_bytes() == (stored / "last.ckpt").read_bytes()
    assert "cells" in Detector.load("run").scorer.network.pieces


def test_a_run_of_graded_from_when_it_had_levels_and_weights_goes_on(ocad):
    shutil.copytree(stored := FIXTURES / "graded5/run", "run")
    assert "Skipped" in ocad("train", *GRADED).succeeded().out
    Path("run/status.json").write_text('{"status": "running"}')
    assert "Resuming" in ocad("train", *GRADED).succeeded().out
    assert_same_weights(stored, "run")
    ocad("train", *GRADED, "trainer.max_epochs=5").succeeded()
    assert logged_epochs("run") == [5]
    ocad("train", *GRADED, f"start_from={stored}", "model.learning_rate=1e-30", "output_dir=new").succeeded()
    assert_same_weights(stored, "new")


def test_a_stored_detector_of_cells_lists_the_cells_that_it_listed():
    folder = FIXTURES / "format9"
    listed = Detector.load(folder / "cells.safetensors").cells(folder / "rows.csv", min_probability=0)
    expected = pd.read_csv(folder / "cells.csv", dtype={"value": str, "expected": str}, keep_default_na=False)
    pd.testing.assert_frame_equal(listed, expected, check_dtype=False, atol=1e-3)


def test_a_run_of_cells_without_folds_scores_and_is_skipped_if_finished_and_else_trained_again(ocad):
    shutil.copytree(stored := FIXTURES / "format4/cells_run", "run")
    shutil.copy("run/parcels.csv", "parcels.csv")
    keys = ["data=table", "data.train=parcels.csv", "model=cells", "data.epoch_steps=2", *RUN[1:]]
    ocad("score", "detector=run", "input=parcels.csv", "output=now.csv").succeeded()
    np.testing.assert_allclose(read_scores("now.csv").score, read_scores("run/scored.csv").score, atol=1e-4)
    ocad("score", "detector=run", "input=parcels.csv", "cells=cells.csv").refused("Train it again")
    assert "Skipped" in ocad("train", *keys).succeeded().out
    ocad("train", *keys, "trainer.max_epochs=5").refused("cannot be trained further", "overwrite=true")
    ocad("train", *keys, "start_from=run", "output_dir=new").refused("earlier form of cells")
    Path("run/status.json").write_text('{"status": "running"}')
    assert "training starts again" in ocad("train", *keys).succeeded().err
    assert Path("run/former.ckpt").read_bytes() == (stored / "last.ckpt").read_bytes()
    assert "note" in set(Detector.load("run").cells("parcels.csv", min_probability=0).column)
    assert "Skipped" in ocad("train", *keys).succeeded().out


def test_a_checkpoint_of_cells_without_folds_loads_and_scores():
    run = FIXTURES / "format4/cells_run"
    detector = CellClassifier.load_from_checkpoint(run / "last.ckpt").to_detector(UserTable(train=run / "parcels.csv"))
    scores = detector.score(pd.read_csv(run / "parcels.csv"))
    np.testing.assert_allclose(scores, read_scores(run / "scored.csv").score, atol=1e-4)


def stored_with(folder, **model):
    """The stored run of `graded`, as if it had been given these keys."""
    shutil.copytree(FIXTURES / "graded5/run", folder)
    config = yaml.safe_load(Path(folder, "config.yaml").read_text())
    Path(folder, "config.yaml").write_text(yaml.safe_dump(config | {"model": config["model"] | model}))


def test_keys_that_are_gone_set_a_run_apart_only_if_they_were_not_the_default(ocad):
    stored_with("run", levels=4, pieces={"level": 0})
    assert "Skipped" in ocad("train", *GRADED).succeeded().out
    stored_with("runs/usual")
    stored_with("runs/weighed", weights=[1, 1, 0, 0])
    skipped = ocad("train", *GRADED, "output_dir=runs/weighed").succeeded()
    assert "Skipped" in skipped.out
    assert "model.weights=[1, 1, 0, 0]" in skipped.err
    ocad("train", *GRADED, "output_dir=runs/weighed", "trainer.max_epochs=9").refused("model.weights=[1, 1, 0, 0]")
    usual, weighed = (run.settings for run in read_runs([Path("runs")]))
    assert usual.keys().isdisjoint(["model.levels", "model.weights"])
    assert weighed == usual | {"model.weights": [1, 1, 0, 0]}


def test_a_checkpoint_of_graded_from_when_it_had_levels_and_weights_loads():
    run, data = FIXTURES / "graded5/run", Wdbc(max_rows=10)
    loaded, rows = GradedClassifier.load_from_checkpoint(run / "last.ckpt"), pd.read_csv(LEVEL_RUN / "rows.csv")
    assert loaded.pieces == {}
    np.testing.assert_allclose(loaded.to_detector(data).score(rows), Detector.load(run).score(rows), atol=1e-3)


def test_a_checkpoint_with_other_weights_keeps_them_as_pieces():
    checkpoint = torch.load(FIXTURES / "graded5/run/last.ckpt", weights_only=True)
    entry, weights = json.loads(checkpoint["ocad"]), {"cells": 3.1, "mixture": 1.25}
    entry["network"]["settings"]["weights"] = weights
    checkpoint["ocad"], checkpoint["hyper_parameters"]["weights"] = json.dumps(entry), (2, 2, 0, 0.25)
    checkpoint["state_dict"]["network.spread"] = torch.ones(2, 2)
    file = io.BytesIO()
    torch.save(checkpoint, file)
    file.seek(0)
    loaded = GradedClassifier.load_from_checkpoint(file)
    loaded.prepare(Wdbc(max_rows=10))  # as training further does
    assert loaded.network.settings["weights"] == weights


@pytest.mark.parametrize("path", [FIXTURES / "format3/graded.safetensors", LEVEL_RUN], ids=["alone", "with cells"])
def test_a_detector_with_the_level_network_is_saved_again(path, tmp_path):
    detector, rows = Detector.load(path), pd.read_csv((path if path.is_dir() else path.parent) / "rows.csv")
    detector.save(tmp_path / "again")
    np.testing.assert_array_equal(Detector.load(tmp_path / "again").score(rows), detector.score(rows))


def test_a_run_with_the_piece_level_gives_its_scores_and_reasons_and_is_evaluated_reported_and_skipped(ocad):
    shutil.copytree(LEVEL_RUN, "run")
    ocad("inspect", "detector=run", "share=shared.safetensors").succeeded()
    for detector in ("run", "shared.safetensors"):
        ocad("score", f"detector={detector}", "input=run/rows.csv", "explain=2", "output=now.csv").succeeded()
        now, then = (read_scores(path).drop(columns=BY_SWAPPING) for path in ("now.csv", "run/scored.csv"))
        pd.testing.assert_frame_equal(now, then, rtol=1e-4, atol=1e-3)
    aupr = pytest.approx(read_json("run/metrics.json")["aupr"], abs=1e-4)
    ocad("evaluate", "detector=run", "output_dir=again").succeeded()
    assert read_json("again/metrics.json")["aupr"] == aupr
    assert read_runs([Path("run")])[0].metrics["aupr"] == aupr
    assert "Skipped" in ocad("train", *GRADED).succeeded().out
    Path("run/status.json").write_text('{"status": "running"}')
    ocad("train", *GRADED).refused("model.pieces.level=2")


def test_a_run_whose_schedule_has_moved_is_skipped(ocad):
    ocad("train", *RUN, "scheduler=cosine").succeeded()
    config = Path("run/config.yaml")
    config.write_text(config.read_text().replace("models.schedules", "models.optimising"))
    assert "Skipped" in ocad("train", *RUN, "scheduler=cosine").succeeded().out


@pytest.mark.parametrize("folder", FORMATS[2:], ids=lambda folder: folder.name)
def test_a_stored_detector_on_windows_gives_the_scores_that_it_gave(folder):
    scores = pd.concat(Detector.load(folder / "windows.safetensors").score_file(folder / "log.csv"))
    expected = read_scores(folder / "windows.csv")
    assert scores[["host", "window_start", "records"]].to_dict() == expected.drop(columns="score").to_dict()
    np.testing.assert_allclose(scores.score, expected.score, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize(
    ("version", "name", "records"),
    [
        (4, "series", "readings.csv"),
        (4, "habits", "log.csv"),
        (5, "shared", "log.csv"),
        (6, "series", "readings.csv"),
        (6, "shared", "log.csv"),
        (7, "series", "readings.csv"),
        (7, "surprises", "tagged.csv"),
    ],
)
def test_a_stored_detector_with_context_gives_the_scores_that_it_gave(version, name, records):
    folder = FIXTURES / f"format{version}"
    scores = pd.concat(Detector.load(folder / f"{name}.safetensors").score_file(folder / records))
    expected = read_scores(folder / f"{name}.csv")
    scores = scores[expected.columns].reset_index(drop=True)
    pd.testing.assert_frame_equal(scores, expected, check_index_type=False, rtol=1e-3, atol=1e-2)


def test_stored_fingerprints_are_still_those_of_their_rows():
    folder = FIXTURES / "format4"
    for detector, rows in (("graded", "rows.csv"), ("windows", "log.csv")):
        found = pd.concat(Detector.load(folder / f"{detector}.safetensors").score_file(folder / rows)).row_fingerprint
        assert list(found) == read_json(folder / "fingerprints.json")[detector]


def test_a_stored_run_on_windows_without_context_is_skipped_and_trained_further(ocad):
    shutil.copytree(FIXTURES / "format2/windows_run", "run")
    shutil.copy("run/log.csv", "log.csv")
    keys = ["data=table", "model=theory", "data.train=log.csv", "data.entity=host", "data.window=5m", *RUN]
    assert "Skipped" in ocad("train", *keys).succeeded().out
    ocad("train", *keys, "trainer.max_epochs=3").succeeded()
    assert logged_epochs("run") == [3]
    assert "records" in Detector.load("run").encoder.names


def test_a_category_that_was_stored_with_zeeks_escapes_matches_its_text():
    column = {"name": "a", "kind": "categorical", "categories": ["x", r"caf\xc3\xa9"]}
    description = {"encoder": {"columns": [column], "roles": [("a", "category")]}, "features": {"packets": {}}}
    description["network"] = {"kind": "perceptron", "settings": {}}
    upgrade(description, {}, version=2)
    assert encoder_from_json(description["encoder"]).columns[0].code("café") == 1


@pytest.mark.parametrize(
    ("run", "file", "keys"),
    [
        ("syslog_run", "syslog", ["data.window=5m", "data.time_zone=Europe/Berlin"]),
        ("records_run", "records.jsonl", []),
    ],
)
def test_a_stored_run_reads_its_files_as_it_did_where_a_new_one_would_not(ocad, run, file, keys):
    """They have repeated messages and no year; and lists, trailing minuses and cp1251."""
    shutil.copytree(FIXTURES / "format4" / run, "run")
    shutil.copy(f"run/{file}", file)
    ocad("score", "detector=run", f"input={file}", "output=now.csv", "adapt=false").succeeded()
    now, then = (read_scores(name).drop(columns="urgency", errors="ignore") for name in ("now.csv", "run/scored.csv"))
    pd.testing.assert_frame_equal(now, then, rtol=1e-4, atol=1e-4)
    keys = ["data=table", f"data.train={file}", *keys, "model=theory", *RUN[1:]]
    assert "Skipped" in ocad("train", *keys).succeeded().out
    Path(file).write_bytes(Path(file).read_bytes().partition(b"\n")[2])
    ocad("train", *keys).refused("training rows have changed")


def test_a_stored_run_without_a_detector_is_known_by_its_rows_as_they_were_read_then(ocad):
    shutil.copytree(FIXTURES / "format4/records_run", "run", ignore=shutil.ignore_patterns("detector.*"))
    shutil.copy("run/records.jsonl", "records.jsonl")
    keys = ["data=table", "data.train=records.jsonl", "model=theory", *RUN[1:]]
    assert "Skipped" in ocad("train", *keys).succeeded().out
    Path("records.jsonl").write_bytes(Path("records.jsonl").read_bytes().partition(b"\n")[2])
    ocad("train", *keys).refused("training rows have changed")


def test_an_unfinished_stored_run_resumes_on_its_rows_as_they_were_read_then(ocad):
    shutil.copytree(FIXTURES / "format4/stopped_run", "run")
    shutil.copy(FIXTURES / "format4/records_run/records.jsonl", "records.jsonl")
    keys = ["data=table", "data.train=records.jsonl", "model=theory", *RUN[1:]]
    assert "Resuming" in ocad("train", *keys).succeeded().out
    assert Detector.load("run").encoder == Detector.load(FIXTURES / "format4/records_run").encoder
