from pathlib import Path

import pandas as pd
import pytest
import torch

from ocad import Detector
from tests.making import QUICK, labelled_flows
from tests.running import ROOT, read_json, read_scores

OWN_MODEL = ["model=residual", "--config-dir", ROOT / "docs/example", "logger=none"]


@pytest.mark.usefixtures("pictures")
def test_the_first_figure_of_zhou_et_al_reports_accuracy_for_a_users_model_too(ocad):
    keys = ["experiment=zhou_figure1", "data=wdbc", "~data.drop", "~data.relabel", "data.max_rows=8,128", "seed=0"]
    keys.append("trainer.max_epochs=20")
    assert "accuracy uncalibrated" in ocad("train", *keys, *OWN_MODEL, "output_dir=sweep").succeeded().out
    scores, row = read_scores("sweep/data.max_rows-128_seed-0/scores.csv"), pd.read_csv("sweep/summary.csv").iloc[1]
    assert row.accuracy_mean == pytest.approx((scores.anomaly == scores.label).mean())
    assert row.malignant_accuracy_uncalibrated_mean == pytest.approx(((scores.score >= 0) == scores.label).mean())
    network = Detector.load("sweep/data.max_rows-128_seed-0").scorer.network
    rejected = (network.anomaly_score(torch.rand(20_000, 30)) >= 0).double().mean().item()
    accepted = (scores.query("label == 0").score < 0).mean()
    assert row.accuracy_uniform_mean == pytest.approx((rejected + accepted) / 2, abs=0.01)
    assert Path("sweep/accuracy_uncalibrated_by_data_max_rows.pdf").exists()
    assert "accuracy uniform" in ocad("report", "runs=sweep").succeeded().out
    ocad("report", "runs=sweep", "metric=acuracy").refused("Did you mean accuracy?")


def test_a_halfspace_leaves_open_space_and_the_geometric_separator_does_not(ocad):
    keys = ["experiment=open_space", "model=halfspace,geometric", "seed=0", "trainer.max_epochs=15", "logger=none"]
    assert "geometric leads halfspace" in ocad("train", *keys, "output_dir=sweep").succeeded().out
    shares = pd.read_csv("sweep/summary.csv").set_index("model").open_space_256_mean
    assert shares["geometric"] < 0.01 < 0.2 < shares["halfspace"]


def test_a_stored_detector_can_be_measured_later_and_its_guard_closes_the_region(ocad):
    labelled_flows().to_csv("a.csv", index=False)
    table = ["data=table", "data.train=a.csv", "data.label=kind"]
    ocad("train", *table, "model=cells", *QUICK, "data.epoch_steps=2", "output_dir=run").succeeded()
    done = ocad("evaluate", "detector=run", "measure=[open_space,uncalibrated]", "output_dir=later").succeeded()
    assert read_json("later/metrics.json")["open_space_256"] == 0
    assert "open space 256: 0" in done.out
    assert "is no logit" in done.err
    ocad("train", "measure=[open]").refused("measure=open is unknown")
