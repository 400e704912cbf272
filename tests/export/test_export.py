from dataclasses import replace
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest

from ocad import AnomalyClassifier, Detector
from ocad.export import graph, pipeline
from ocad.export.graph import coder
from ocad.models.graded import DENSE_WEIGHTS
from tests.making import connections, flows
from tests.running import ROOT, read_scores

RELEASED = ROOT / "tests/fixtures/format1"


def assert_agrees(detector, rows):
    session = onnxruntime.InferenceSession("model.onnx")
    columns = {
        each.name: rows[each.name].to_numpy(float)
        if each.type == "tensor(double)"
        else rows[each.name].fillna("").astype(str).to_numpy(object)
        for each in session.get_inputs()
    }
    scores, p_values, flags = session.run(["score", "p_value", "anomaly"], columns)
    np.testing.assert_allclose(scores, detector.score(rows), rtol=1e-5, atol=1e-3 * detector.calibration.scores.std())
    np.testing.assert_array_equal(p_values, detector.calibration.p_values(scores))
    np.testing.assert_array_equal(flags, scores > detector.threshold)
    assert len(session.run(None, {name: cells[:1] for name, cells in columns.items()})[0]) == 1


@pytest.mark.parametrize("model", ["geometric", "equality", "graded", "deep_svdd"])
def test_a_released_detector_is_exported(ocad, model):
    ocad("export", f"detector={RELEASED}/{model}.safetensors", "output=model.onnx").succeeded()
    assert_agrees(Detector.load(RELEASED / f"{model}.safetensors"), pd.read_csv(RELEASED / "rows.csv"))
    assert str(ROOT).encode() not in Path("model.onnx").read_bytes()


def test_a_released_graded_detector_with_every_usual_piece_and_the_level_network_is_exported(ocad):
    run = ROOT / "tests/fixtures/graded5/level_run"
    ocad("export", f"detector={run}", "output=model.onnx").succeeded()
    assert_agrees(Detector.load(run), pd.read_csv(run / "rows.csv"))


def test_graded_agrees_on_ports_ties_and_known_anomalies(ocad):
    def table(count, seed):
        generator = np.random.default_rng(seed)
        ports = np.where(generator.random(count) < 0.9, 443, generator.integers(1, 65_536, count))
        return flows(count, seed)[["packets", "secure", "service"]].assign(
            dst_port=ports, tries=generator.poisson(2, count)
        )

    slow_to_trace = dict.fromkeys(["residual", "cells", "mixture"], 0)  # they are exported with other detectors
    quick = {"model_params": {"pieces": slow_to_trace}, "data_params": {"epoch_steps": 5}}
    detector = AnomalyClassifier(**quick).fit(table(2000, 0), anomalies=table(5, 1).assign(tries=30)).detector_
    detector.save("graded.safetensors")
    ocad("export", "detector=graded.safetensors", "output=model.onnx").succeeded()
    rows = table(500, 2).astype({"packets": float})
    rows.loc[:3, "packets"], rows.loc[4:5, "service"] = [np.nan, np.inf, 1e200, -400], ["new", None]
    assert_agrees(detector, rows)


@pytest.mark.parametrize("columns", [["service", "bytes", "duration", "secure"], ["service"], ["bytes"]])
def test_cells_agrees_on_gaps_and_categories(ocad, columns):
    def table(count, seed):
        return flows(count, seed)[columns].mask(np.random.default_rng(seed).random((count, len(columns))) < 0.1)

    detector = AnomalyClassifier("cells", data_params={"epoch_steps": 10}).fit(table(500, 0)).detector_
    detector.save("cells.safetensors")
    ocad("export", "detector=cells.safetensors", "output=model.onnx").succeeded()
    assert_agrees(detector, table(200, 1))


def test_a_graph_on_windows_says_where_it_starts(ocad):
    windows_file, keys = "windows.safetensors", {"entity": "host", "window": "5m", "epoch_steps": 2}
    of_any_table = dict.fromkeys(DENSE_WEIGHTS, 0)  # slow to trace, and exported with other detectors
    trained = AnomalyClassifier(model_params={"pieces": of_any_table}, data_params=keys).fit(connections()).detector_
    assert "extremes" in trained.scorer.network.pieces
    trained.save(windows_file)
    assert "starts from a window's" in ocad("export", f"detector={windows_file}", "output=model.onnx").succeeded().out
    connections(1, seed=3).to_csv("log.csv", index=False)
    ocad("extract", f"detector={windows_file}", "input=log.csv", "output=windows.parquet").succeeded()
    ocad("score", f"detector={windows_file}", "input=log.csv", "output=scores.csv").succeeded()
    windows, detector = pd.read_parquet("windows.parquet"), Detector.load(windows_file)
    assert list(detector.score(windows)) == pytest.approx(list(read_scores("scores.csv").score))
    assert_agrees(detector, windows)


def test_a_graph_that_differs_is_not_written(ocad, detector_file, monkeypatch):
    monkeypatch.setattr(pipeline, "DISTANCE_LIMIT", 1.0)
    outcome = ocad("export", f"detector={detector_file}", "output=model.onnx")
    assert (outcome.code, Path("model.onnx").exists()) == (1, False)
    assert "huge values" in outcome.err


def spelt_table(count, seed):
    generator = np.random.default_rng(seed)
    choices = {
        "zip": ["007", "B2", "010", "1.50"],
        "dst_port": ["0443", "0080", "53"],
        "flags": ["0x2", "0x0018"],
        "city": [" Bern", "Zu\u0308rich ", "tRUE"],
    }
    columns = {name: generator.choice(texts, count) for name, texts in choices.items()}
    return pd.DataFrame(columns | {"size": generator.random(count)})


def theory_on(rows):
    estimator = AnomalyClassifier("theory", data_params={"categorical": ["zip"]}, trainer_params={"max_epochs": 10})
    return estimator.fit(rows).detector_


@pytest.fixture(scope="module")
def spelt_and_traced():
    detector = theory_on(spelt_table(400, 0))
    return detector, graph._traced(detector)


@pytest.fixture
def spelt_detector(spelt_and_traced, monkeypatch):
    """It is traced once, since spellings are read before the traced part."""
    detector, traced = spelt_and_traced
    monkeypatch.setattr(graph, "_traced", lambda loaded: traced)
    return detector


def test_the_graph_reads_categories_however_they_are_spelt(ocad, spelt_detector):
    spelt_detector.save("spelt.safetensors")
    ocad("export", "detector=spelt.safetensors", "output=model.onnx").succeeded()
    rows = spelt_table(100, 1)
    assert spelt_detector.predict(rows).mean() < 0.2
    assert_agrees(spelt_detector, rows)
    others = {"zip": ["7e0", "01.500", "0010", "8", "1e999"], "dst_port": ["443", "0x50", "00053", "04444", "70000"]}
    assert_agrees(spelt_detector, rows[:5].assign(**others, flags=["2", "0x02", "0X18", "24", "0x3"]))


def test_a_graph_that_misreads_a_training_spelling_is_not_written(ocad, spelt_detector, monkeypatch):
    monkeypatch.setattr(graph, "coder", lambda column, *names: coder(replace(column, spellings=()), *names))
    spelt_detector.save("spelt.safetensors")
    outcome = ocad("export", "detector=spelt.safetensors", "output=model.onnx")
    assert (outcome.code, Path("model.onnx").exists()) == (1, False)
    assert "city as training spelt it" in outcome.err


def test_rows_that_tie_at_the_threshold_are_flagged_in_no_runtime():
    """Nor does any other tie split: rounding may move a row past one calibration score, but never past a group."""
    rows = spelt_table(1500, 0).drop(columns="size")
    detector = theory_on(rows).with_fpr(0.4)
    assert np.isclose(detector.score(rows), detector.threshold, atol=1e-3).sum() > 5
    session = onnxruntime.InferenceSession(graph.to_onnx(detector).SerializeToString())
    flags, p_values = session.run(["anomaly", "p_value"], {name: rows[name].to_numpy(object) for name in rows})
    np.testing.assert_array_equal(flags, detector.predict(rows))
    moved = np.abs(p_values - detector.p_values(rows)) * (len(detector.calibration.scores) + 1)
    assert moved.round().max() <= 1
