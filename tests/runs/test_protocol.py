"""`protocol=published`, and what reports say of either protocol."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from sklearn.metrics import f1_score
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import StandardScaler

from ocad.data import OddBench, Wdbc
from ocad.models import TheoryClassifier
from ocad.models.shallow import NearestNeighbours
from ocad.training import Loop, fit
from tests.making import QUICK, flows
from tests.running import read_json, read_scores


def test_neighbours_get_the_literatures_figures(ocad):
    out = ocad("train", "protocol=published", "model=knn", "logger=none", "output_dir=run").succeeded().out
    train, test = (each.rows.whole().batch.to_pandas() for each in (Wdbc().train, Wdbc().test))
    scaler = StandardScaler().fit(train)
    expected = NearestNeighbors().fit(scaler.transform(train)).kneighbors(scaler.transform(test))[0].mean(axis=1)
    scores = read_scores("run/scores.csv")
    np.testing.assert_allclose(scores.score, expected, rtol=1e-4)
    flags = expected >= np.sort(expected)[-scores.label.sum()]
    assert read_json("run/metrics.json")["f1_at_k"] == pytest.approx(f1_score(scores.label, flags))
    assert "Protocol: published" in out
    assert "False-alarm rate" not in out


def test_only_a_model_that_validates_is_kept_from_a_tenth_of_the_rows():
    data, fitted = Wdbc(protocol="published"), []
    for model in (NearestNeighbours(), TheoryClassifier(width=8), NearestNeighbours()):
        fit(model, data, Loop(max_epochs=1))
        fitted.append((len(data.normal.fit), bool(set(data.normal.fit.index) & set(data.normal.validation.index))))
    assert fitted == [(268, True), (242, False), (268, True)]


def test_no_rows_are_cut(tmp_path):
    rows = np.arange(27_000.0)[:, None]
    np.savez(tmp_path / "t.npz", train=rows[:6000], test=rows[6000:], test_labels=rows[6000:, 0] >= 26_000)
    data = OddBench(name="t", root=tmp_path, protocol="published")
    assert (len(data.train), len(data.test)) == (6_000, 21_000)


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        (["model=ocsvm"], {"guard": False, "max_rows": None, "standardise": True}),
        (["model=graded"], {"guard": False}),
        (["model=knn", "model.max_rows=50", "model.guard=true"], {"guard": True, "max_rows": 50}),
    ],
)
def test_it_sets_the_models_keys_unless_the_user_does(ocad, keys, expected):
    config = yaml.safe_load(ocad("train", "protocol=published", *keys, "--cfg", "job").succeeded().out)
    assert expected.items() <= config["model"].items()


def test_a_model_that_fits_on_its_validation_rows_gets_no_dev_aupr(ocad):
    ocad("train", "protocol=published", "model=knn", "data.known=9", "logger=none", "output_dir=run").succeeded()
    assert "dev_aupr" not in read_json("run/metrics.json")


def test_its_run_is_evaluated_on_the_same_rows(ocad):
    ocad("train", "protocol=published", *QUICK, "output_dir=run").succeeded()
    ocad("evaluate", "detector=run", "output_dir=again").succeeded()
    assert read_json("again/metrics.json") == read_json("run/metrics.json")


def test_its_detector_says_that_it_does_not_hold_the_rate_until_it_is_calibrated(ocad):
    for seed, name in enumerate(("train.csv", "new.csv")):
        flows(300, seed).to_csv(name, index=False)
    keys = ["protocol=published", "data=table", "data.train=train.csv", "model=dte", "data.epoch_steps=5"]
    ocad("train", *keys, *QUICK, "output_dir=run").succeeded()
    assert "does not hold fpr" in ocad("score", "detector=run", "input=new.csv", "fpr=0.1").succeeded().err
    ocad("calibrate", "detector=run", "input=new.csv", "output=held.safetensors").succeeded()
    assert "does not hold" not in ocad("score", "detector=held.safetensors", "input=new.csv").succeeded().err


def test_a_search_needs_rows_that_the_model_has_not_fitted(ocad):
    keys = ["-m", "search=optuna", "model=knn", "model.neighbours=choice(3,9)", "data.known=10"]
    ocad("train", *keys, "protocol=published").refused("Search under the default protocol")


def test_every_report_says_the_protocol_and_how_each_method_was_treated(ocad):
    keys = ["-m", "protocol=default,published", "model=theory,knn", "trainer.max_epochs=2", "logger=none"]
    out = ocad("train", *keys, "output_dir=sweep").succeeded().out
    lines = [
        "overstates the tests",
        "Protocol: default",
        "theory: fitted on 60% of the normal training rows, with the range guard.",
        "Protocol: published",
        "theory: fitted on 90% of the normal training rows, without the range guard.",
        "knn: fitted on 100% of the normal training rows, columns standardised, without the range guard.",
    ]
    texts = [Path("sweep", name).read_text() for name in ("summary.md", "report.html")]
    for name in ("summary.tex", "comparison.tex"):  # in print, and not only in a comment
        printed = [line for line in Path("sweep", name).read_text().splitlines() if not line.startswith("%")]
        texts.append(" ".join(printed).replace("\\%", "%"))
    for text in (out, *texts):
        assert [line for line in lines if line not in text] == []
    assert list(pd.read_csv("sweep/summary.csv").protocol) == ["default", "default", "published", "published"]
    assert sorted(pd.read_csv("sweep/comparison.csv").method) == ["knn", "theory"]  # each protocol is a data set
