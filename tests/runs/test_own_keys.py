"""Sweeping the keys that only some losses, samplers and peers have, and ranking by a figure of one's own."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

from tests.cli.offline_wandb import read_run
from tests.making import QUICK
from tests.running import ROOT, read_json, read_scores

EXAMPLE = ["--config-dir", str(ROOT / "docs/example")]


def jobs():
    return sorted(path.parent.name for path in Path("sweep").glob("*/metrics.json"))


def test_a_losss_key_is_swept_beside_a_loss_that_lacks_it(ocad):
    keys = ["-m", "model.loss=hinge,squared_hinge", "+model.loss_args.power=1,3", *QUICK, "output_dir=sweep"]
    ocad("train", *keys, *EXAMPLE).succeeded()
    assert jobs() == [
        "model.loss-hinge_seed-0",
        *(f"model.loss-squared_hinge_model.loss_args.power-{power}_seed-0" for power in (1, 3)),
    ]
    hinge, first, third = (read_scores(f"sweep/{job}/scores.csv").score for job in jobs())
    assert list(first) == pytest.approx(list(hinge), abs=1e-4)
    assert list(third) != pytest.approx(list(hinge), abs=1e-4)


@pytest.mark.parametrize(
    ("keys", "count"),
    [
        (["data.sampler=support,corrupted", "+data.sampler_args.share=0.2,0.6", *QUICK], 3),
        (
            [
                "data.sampler=corrupted,jittered",
                "+data.sampler_args.share=0.2",
                "+data.sampler_args.spread=1,2",
                *QUICK,
            ],
            3,
        ),
        (["model=pyod", "model.name=KNN,HBOS", "+model.args.n_neighbors=3,9", "logger=none"], 3),
    ],
)
def test_one_that_lacks_a_swept_key_runs_once_and_the_sweep_resumes(ocad, keys, count):
    ocad("train", "-m", *keys, "output_dir=sweep", *EXAMPLE).succeeded()
    assert len(jobs()) == len(pd.read_csv("sweep/summary.csv")) == count
    assert f"{count} of them already" in ocad("train", "-m", *keys, "output_dir=sweep", *EXAMPLE).succeeded().out


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (["-m", "data.sampler=support,corrupted", "+data.sampler_args.shares=0.2,0.6"], "sampler_args.shares is not"),
        (["+model.loss_args.power=2"], "model.loss_args.power is not a key of the loss hinge"),
        (["model.loss=squared_hinge", "+model.loss_args.powr=2"], "Did you mean power?"),
        (["model.loss_args.power=2"], "take a plus"),
        (["measure=precision_at_2"], "measures/precision_at_2.yaml"),
    ],
)
def test_a_key_that_none_has_is_refused(ocad, keys, message):
    ocad("train", *keys, *QUICK, *EXAMPLE).refused(message)


def test_a_mistake_in_a_measures_file_is_named_before_training(ocad):
    shutil.copytree(ROOT / "docs/example", "own")
    Path("own/measures/typo.yaml").write_text("_target_: my_methods.precision_at\nkk: 3\n")
    ocad("train", "measure=typo", "output_dir=run", "--config-dir", "own").refused("measures.typo.kk is not a key")
    assert not Path("run").exists()


def test_a_measure_of_ones_own_is_stored_logged_and_ranked_by(ocad):
    keys = ["-m", "model=knn,lof", "measure=precision_at_20", "metric=precision_at_20", "data=one_sided"]
    assert "By precision at 20" in ocad("train", *keys, "output_dir=sweep", *EXAMPLE).succeeded().out
    run = Path("sweep/model-lof_seed-0")
    scores, metrics = read_scores(run / "scores.csv"), read_json(run / "metrics.json")
    assert metrics["precision_at_20"] == scores.nlargest(20, "score").label.mean()
    assert (
        metrics["groups"]["left"]["precision_at_20"]
        == scores[scores.group != "right"].nlargest(20, "score").label.mean()
    )
    assert read_run(run).summary["precision_at_20"] == metrics["precision_at_20"]
    assert "precision_at_20_mean" in pd.read_csv("sweep/summary.csv")


def test_what_a_model_logs_in_its_kept_epoch_is_ranked_by(ocad):
    keys = ["-m", "model=residual", "model.width=8,32", "trainer.max_epochs=3", "logger=none"]
    ocad("train", *keys, "metric=train_accuracy", "output_dir=sweep", *EXAMPLE).succeeded()
    last = [read_scores(f"sweep/model.width-{width}_seed-0/history.csv").train_accuracy.iloc[-1] for width in (8, 32)]
    assert list(pd.read_csv("sweep/summary.csv").train_accuracy_mean) == pytest.approx(last)
