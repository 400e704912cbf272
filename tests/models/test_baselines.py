from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from pyod.models.ecod import ECOD

from ocad import InputError
from ocad.data import Wdbc
from ocad.evaluation.results import Results
from ocad.models import Baseline
from ocad.models.baseline import rank_among
from ocad.models.peers import Pyod
from ocad.training import fit
from tests.cli.offline_wandb import read_run
from tests.making import Frames, pairs
from tests.running import read_json, read_scores


class FromOneRow(Baseline):
    def fit(self, rows):
        self.row = rows[np.random.randint(len(rows))]  # noqa: NPY002

    def score(self, rows):
        return np.linalg.norm(rows - self.row, axis=1)


def test_a_baseline_follows_the_seed_is_calibrated_and_keeps_its_fit():
    model, rows = FromOneRow(), pairs(5000, seed=1)
    first, again, other = (fit(model, Frames(pairs(5000), seed=seed)).detector for seed in (0, 0, 1))
    np.testing.assert_array_equal(first.score(rows), again.score(rows))
    assert not np.allclose(first.score(rows), other.score(rows))
    assert first.predict(rows).mean() == pytest.approx(0.05, abs=0.025)


def test_a_baseline_that_scores_nan_is_refused():
    class Holed(FromOneRow):
        def score(self, rows):
            return np.where(rows[:, 0] > 0.5, np.nan, 0)

    with pytest.raises(InputError, match="Holed scores some of its own training rows as NaN"):
        fit(Holed(), Frames(pairs(100)))


def test_under_the_published_protocol_ecod_gets_all_test_rows_at_once_and_gives_pyods_own_scores():
    class Large(Wdbc):
        def read_test(self):
            return super().read_test()[np.arange(6000) % 301]

    data = Large(protocol="published")
    scores = Results.of(fit(Pyod(name="ecod"), data).detector, data.test).scores
    train, test = (
        rows.double().numpy() for rows in (data.fitting[0], data.encoder.encode_rows(data.test.rows).features)
    )
    np.testing.assert_allclose(scores, ECOD().fit(train).decision_function(test))


@pytest.mark.parametrize("name", ["ECOD", "COPOD", "CD", "DIF", "LMDD", "ROD", "SOD"])
def test_the_false_alarm_rate_holds_in_any_batch_for_a_detector_that_depends_on_it(name):
    args = {"DIF": {"n_ensemble": 3}, "LMDD": {"n_iter": 2}}.get(name)
    model = Pyod(name=name, args=args)
    detector, normal = fit(model, Frames(pairs(1500)), fpr=0.1).detector, pairs(300, seed=1)
    assert "depends on the rows that come with it" in model.remarks[0]
    crowded = detector.predict(pd.concat([normal, pairs(600, seed=2, shift=0.5) * 3]))[:300]
    in_parts = np.concatenate([detector.predict(normal[start : start + 30]) for start in range(0, 300, 30)])
    for flags in (detector.predict(normal), crowded, in_parts):
        assert flags.mean() < 0.2
    assert detector.predict(normal).mean() > 0.02


def test_a_rank_among_the_calibration_rows_keeps_the_order_of_the_scores():
    scores = np.array([[-5.0], [0.5], [1], [1.5], [2], [7], [9]])
    ranks = rank_among(np.array([[0.0], [1], [1], [2]]), lambda rows: rows[:, 0], scores)
    assert ranks.tolist() == pytest.approx([-2.5, 0.125, 0.25, 0.5, 0.75, 3.25, 4.25])


def test_the_default_peer_scores_a_row_alike_in_any_batch():
    model, rows = Pyod(), pairs(50, seed=1)
    detector = fit(model, Frames(pairs(500))).detector
    assert not model.remarks
    np.testing.assert_allclose(detector.score(rows[:1]), detector.score(rows)[:1])


def test_a_detector_that_draws_numbers_to_score_gives_the_same_scores_again():
    detector = fit(Pyod(name="VAE", args={"epoch_num": 1, "verbose": 0}), Frames(pairs(300))).detector
    np.testing.assert_array_equal(detector.score(pairs(20, seed=1)), detector.score(pairs(20, seed=1)))


def test_a_deep_detector_takes_no_gpu_by_itself(monkeypatch):
    data, model = Frames(pairs(100)), Pyod(name="LUNAR", args={"n_epochs": 1})
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    model.prepare(data)
    assert model.detector.device.type == "cpu"


@pytest.mark.parametrize("name", ["DevNet", "XGBOD"])
def test_detectors_that_need_labels_get_those_of_the_known_anomalies(ocad, name):
    keys = ["model=pyod", f"model.name={name}", "data.known=10", "data.seen=[known]", "logger=none"]
    assert "Epoch" not in ocad("train", *keys, "output_dir=run").succeeded().out
    assert read_json("run/metrics.json")["auroc"] > 0.9
    assert read_json("run/status.json")["treatment"]["labelled_anomalies"] == 10


def test_a_baseline_of_ones_own_gets_all_known_anomalies_even_in_a_subsample():
    class Counting(FromOneRow):
        def fit_labelled(self, rows, is_anomaly):
            self.counts, self.row = np.bincount(is_anomaly).tolist(), rows[0]

    model = Counting(max_rows=100)
    fit(model, Wdbc(known=10, seen=["known"]))
    assert model.counts == [90, 10]


def test_pyods_detectors_are_swept_with_their_own_keys_on_the_same_rows(ocad):
    ocad("train", "-m", "model=pyod", "model.name=IForest,KNN", "output_dir=sweep").succeeded()
    runs = [Path(f"sweep/model.name-{name}_seed-0") for name in ("IForest", "KNN")]
    assert [read_run(run).config["model.name"] for run in runs] == ["IForest", "KNN"]
    assert all(read_json(run / "metrics.json")["auroc"] > 0.9 for run in runs)
    ocad("train", "model=pyod", "model.name=KNN", "+model.args.method=mean", "logger=none", "output_dir=a").succeeded()
    ocad("train", "model=knn", "model.standardise=false", "logger=none", "output_dir=b").succeeded()
    theirs, ours = read_scores("a/scores.csv"), read_scores("b/scores.csv")
    np.testing.assert_allclose(theirs[["score", "anomaly"]], ours[["score", "anomaly"]], rtol=1e-4)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (["model.name=ECODD"], "Did you mean ecod?"),
        (["model.name=KNN", "+model.args.n_neighbours=3"], "Did you mean n_neighbors?"),
        (["model.name=IsolationForest"], "Did you mean iforest?"),
        (["model.args.n_jobs=1"], "take a plus"),
        (["model.name=MAD"], "PyOD's MAD failed"),
        (["model.name=XGBOD"], "XGBOD needs labelled anomalies"),
    ],
)
def test_what_pyod_cannot_run_is_explained(ocad, keys, message):
    ocad("train", "model=pyod", *keys, "logger=none").refused(message)
