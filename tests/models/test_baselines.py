from pathlib import Path

import numpy as np
import pytest
from pyod.models.ecod import ECOD

from ocad import InputError
from ocad.data import Wdbc
from ocad.evaluation.results import Results
from ocad.models import Baseline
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


def test_ecod_gets_all_test_rows_at_once_and_gives_pyods_own_scores():
    class Large(Wdbc):
        def read_test(self):
            return super().read_test()[np.arange(6000) % 301]

    data = Large()
    scores = Results.of(fit(Pyod(name="ecod"), data).detector, data.test).scores
    train, test = (
        rows.double().numpy() for rows in (data.fitting[0], data.encoder.encode_rows(data.test.rows).features)
    )
    np.testing.assert_allclose(scores, ECOD().fit(train).decision_function(test))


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
        (["model.name=XGBOD"], "XGBOD"),
    ],
)
def test_what_pyod_cannot_run_is_explained(ocad, keys, message):
    ocad("train", "model=pyod", *keys, "logger=none").refused(message)
