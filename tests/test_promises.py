"""The six promises of docs/detector.md."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from ocad import Detector
from ocad.atomic import replacing
from ocad.models.theory import TheoryClassifier
from ocad.training import Loop, fit
from tests.making import QUICK, Frames, flows, labelled_flows
from tests.running import read_scores, run_process


def quick_fit(data, **settings):
    return fit(TheoryClassifier(width=16, **settings), data, Loop(max_epochs=3)).detector


def test_1_test_rows_and_labels_change_nothing_in_the_detector(ocad):
    labelled_flows().to_csv("train.csv", index=False)
    labelled_flows(seed=1).to_csv("a.csv", index=False)
    labelled_flows(seed=2).assign(bytes=1e9, service="new", kind="long").to_csv("b.csv", index=False)
    for name in "ab":
        table = ["data=table", "data.train=train.csv", f"data.test={name}.csv", "data.label=kind"]
        ocad("train", *table, *QUICK, "data.epoch_steps=5", f"output_dir={name}").succeeded()
    first, second = Detector.load("a"), Detector.load("b")
    assert first.encoder == second.encoder
    assert first.threshold == second.threshold
    np.testing.assert_array_equal(first.score(flows(50, 3)), second.score(flows(50, 3)))


def test_2_a_score_depends_on_neither_neighbours_nor_batch_size_nor_process(detector, detector_file, tmp_path):
    rows = flows(2500, seed=5)
    together = detector.score(rows)
    alone = [detector.score(rows[index : index + 1])[0] for index in (0, 1023, 1024, 2499)]
    np.testing.assert_allclose(alone, together[[0, 1023, 1024, 2499]], rtol=1e-5)
    wild = pd.concat([rows[:7].assign(bytes=1e30), rows[::-1]])
    np.testing.assert_allclose(detector.score(wild)[7:][::-1], together, rtol=1e-5)
    rows.to_csv(tmp_path / "rows.csv", index=False)
    run_process("score", f"detector={detector_file}", "input=rows.csv", "output=out.csv", cwd=tmp_path).succeeded()
    np.testing.assert_allclose(read_scores(tmp_path / "out.csv").score, together, rtol=1e-5)


def test_3_the_threshold_comes_from_rows_that_training_never_saw():
    data = Frames(flows(1000))
    detector, parts = quick_fit(data), data.normal
    assert sorted([*parts.fit.index, *parts.validation.index, *parts.calibration.index]) == list(range(1000))
    held_out, scores = detector.score(flows(1000).iloc[parts.calibration.index]), detector.score(flows(300, 1))
    p_values = (1 + (held_out[None] >= scores[:, None]).sum(axis=1)) / 101
    np.testing.assert_array_equal(detector.p_values(flows(300, 1)), p_values)
    np.testing.assert_array_equal(detector.predict(flows(300, 1)), p_values <= 0.05)


def test_3_new_normal_rows_are_flagged_at_the_rate_asked_for(detector):
    rates = [detector.calibrate(flows(199, seed)).predict(flows(500, seed + 100)).mean() for seed in range(1, 61)]
    assert np.mean(rates) == pytest.approx(0.05, abs=0.007)  # three standard errors


def test_3_too_few_rows_keep_their_scores_and_get_the_lowest_rate_they_support(ocad):
    outcome = ocad("train", *QUICK, "fpr=0.001", "output_dir=run").succeeded()
    assert "needs 999 calibration rows and there are 80" in outcome.err
    scores = read_scores("run/scores.csv")
    assert scores.anomaly.any()
    assert (scores.anomaly == (scores.p_value == 1 / 81)).all()


@pytest.mark.parametrize("guard", [True, False])
def test_4_every_finite_row_gets_a_finite_score(guard):
    extremes = [np.finfo(float).max, np.finfo(float).min, 1e39, 5e-324, 0.0]
    rows = flows(5).assign(duration=extremes, bytes=extremes[::-1])
    assert np.isfinite(quick_fit(Frames(flows(200)), guard=guard).score(rows)).all()


@pytest.mark.parametrize("sign", [1, -1])
def test_4_a_value_a_thousand_ranges_out_is_flagged_whatever_the_network_says(sign):
    detector = quick_fit(Frames(flows(300)))
    with torch.no_grad():  # a network that is sure that the box's edge is normal
        detector.scorer.network.layers[-1].weight *= sign * 1e4
    detector = detector.calibrate(flows(100, 1))
    for column in filter(lambda column: column.is_scalar, detector.encoder.columns):
        span = column.high - column.low
        for value in (column.high + 1000 * span, column.low - 1000 * span):
            assert detector.predict(flows(30, 2).assign(**{column.name: value})).all()


def test_5_the_seed_decides_the_scores():
    def scores(seed):
        torch.rand(seed + 3)  # what ran before must not matter
        return quick_fit(Frames(flows(300), seed=seed), dropout=0.3).score(flows(20, 1))

    np.testing.assert_array_equal(scores(0), scores(0))
    assert not np.allclose(scores(0), scores(1))


def test_6_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    def fail_halfway():
        with replacing(tmp_path / "scores.csv") as scratch:
            scratch.write_text("ne")
            raise OSError("full")

    (tmp_path / "scores.csv").write_text("old")
    with pytest.raises(OSError, match="full"):
        fail_halfway()
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("scores.csv", "old")]


def test_6_a_finished_run_is_replaced_only_when_asked(ocad):
    def files():
        return {path.name: path.read_bytes() for path in Path("run").iterdir() if path.suffix != ".log"}

    ocad("train", *QUICK, "output_dir=run").succeeded()
    Path("run/notes.txt").write_text("mine")
    before = files()
    assert "Skipped" in ocad("train", *QUICK, "output_dir=run").succeeded().out
    ocad("train", *QUICK, "output_dir=run", "seed=1").refused("seed=0, not 1", "overwrite=true")
    ocad("train", *QUICK, "output_dir=run", "data=nsl_kdd", "overwrite=true").refused("NSL-KDD is missing")
    ocad("evaluate", "detector=run", "output_dir=run").refused("holds a training run")
    assert files() == before
    ocad("train", *QUICK, "output_dir=run", "seed=1", "overwrite=true").succeeded()
    assert files()["scores.csv"] != before["scores.csv"]
    assert files()["notes.txt"] == b"mine"
