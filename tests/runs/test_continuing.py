"""Training a finished run further, and starting a new one from a checkpoint."""

from pathlib import Path

import pandas as pd
import pytest
import torch
from lightning.pytorch import Trainer

from ocad import Detector
from ocad.data import Wdbc
from ocad.models import TheoryClassifier
from tests.cli.offline_wandb import read_run
from tests.making import QUICK
from tests.running import logged_epochs, read_json

STOPPING = ["model.width=16", "model.loss=logistic", "model.learning_rate=0.1", "trainer.warmup_steps=0", "logger=none"]


def same_file(name, *folders):
    return len({Path(folder, name).read_bytes() for folder in folders}) == 1


@pytest.mark.parametrize(
    "keys",
    [[], ["model=geometric"], ["scheduler=plateau", "scheduler.patience=0", "+scheduler.threshold=0.99"]],
    ids=["theory", "geometric", "plateau"],
)
def test_a_finished_run_trains_further_to_the_result_of_a_longer_one(ocad, keys):
    for epochs, folder in ((2, "run"), (5, "run"), (5, "whole")):
        ocad("train", *QUICK, *keys, f"trainer.max_epochs={epochs}", f"output_dir={folder}").succeeded()
    assert logged_epochs("run") == [1, 2, 3, 4, 5]
    assert same_file("scores.csv", "run", "whole")
    assert same_file("history.csv", "run", "whole")


def test_a_run_that_was_trained_further_is_one_run_to_wandb_and_takes_no_other_change(ocad):
    keys = ["model.width=16"]
    for epochs in (2, 5):
        ocad("train", *keys, f"trainer.max_epochs={epochs}", "output_dir=run").succeeded()
    assert [row["epoch"] for row in read_run(Path("run")).history[:-1]] == [1, 2, 3, 4, 5]
    assert "Skipped" in ocad("train", *keys, "trainer.max_epochs=5", "output_dir=run").succeeded().out
    ocad("train", *keys, "trainer.max_epochs=4", "output_dir=run").refused("trainer.max_epochs=5, not 4")
    ocad("train", *keys, "trainer.max_epochs=6", "optimizer=sgd", "output_dir=run").refused("different config")


def test_gradeds_schedule_stretches_to_the_new_end(ocad):
    keys = ["model=graded", *QUICK, "data.epoch_steps=2", "callbacks=learning_rate_monitor", "output_dir=run"]
    ocad("train", *keys, "trainer.max_epochs=2").succeeded()
    ocad("train", *keys, "trainer.max_epochs=6").succeeded()
    assert pd.read_csv("run/history.csv")["lr-AdamW"][3] == pytest.approx(2e-3)  # halfway down from 4e-3
    assert torch.load("run/last.ckpt", weights_only=True)["optimizer_states"][0]["param_groups"][0]["lr"] == 0


def test_a_sweep_trains_its_finished_jobs_further(ocad):
    for epochs in (1, 2):
        ocad("train", "-m", "seed=0,1", *QUICK, f"trainer.max_epochs={epochs}", "output_dir=sweep").succeeded()
    assert logged_epochs("sweep/seed-1") == [1, 2]


def test_a_run_that_stopped_early_says_so_and_goes_on_with_more_patience(ocad):
    ocad("train", *STOPPING, "trainer.patience=1", "output_dir=run").succeeded()
    epochs = logged_epochs("run")
    outcome = ocad("train", *STOPPING, "trainer.patience=1", "trainer.max_epochs=300", "output_dir=run").succeeded()
    assert "trainer.patience ran out" in outcome.err
    assert logged_epochs("run") == epochs
    ocad("train", *STOPPING, "trainer.patience=3", "trainer.max_epochs=300", "output_dir=run").succeeded()
    assert len(logged_epochs("run")) >= len(epochs) + 2


@pytest.mark.filterwarnings("ignore")
def test_best_ckpt_is_the_detectors_network(ocad):
    ocad("train", *STOPPING, "trainer.patience=2", "output_dir=run").succeeded()
    best, last = (TheoryClassifier.load_from_checkpoint(f"run/{name}.ckpt") for name in ("best", "last"))
    (figures,) = Trainer(logger=False).test(best, datamodule=Wdbc())
    assert figures["test_aupr"] == pytest.approx(read_json("run/metrics.json")["aupr"])
    assert best.to_detector().threshold == Detector.load("run").threshold != last.to_detector(Wdbc()).threshold


@pytest.mark.parametrize("source", ["first", "first/best.ckpt"])
def test_a_new_run_starts_with_a_checkpoints_weights_and_encoding(ocad, source):
    ocad("train", *QUICK, "output_dir=first").succeeded()
    keys = [f"start_from={source}", "seed=5", "model.learning_rate=1e-30", "model.dropout=0.1", "output_dir=second"]
    ocad("train", *QUICK, *keys).succeeded()
    first, second = Detector.load("first"), Detector.load("second")
    assert second.encoder == first.encoder
    torch.testing.assert_close(second.scorer.network.state_dict(), first.scorer.network.state_dict())
    assert second.scorer.network.settings["dropout"] == 0.1
    assert logged_epochs("second") == [1, 2, 3]
    ocad("evaluate", "detector=second", "output_dir=again").succeeded()
    assert same_file("scores.csv", "second", "again")


def test_a_checkpoint_that_cannot_start_a_run_is_named_and_costs_nothing(ocad):
    ocad("train", *QUICK, "output_dir=first").succeeded()
    Path("a.csv").write_text("a,b\n" + "".join(f"{row * 7 % 13}.5,{row * 5 % 11}.5\n" for row in range(50)))
    for keys, message in [
        (["start_from=first", "model.width=8"], "do not fit"),
        (["start_from=first", "model=graded"], "do not fit"),
        (["start_from=first", "data=table", "model=theory", "data.train=a.csv"], "lacks 30 of the 30 columns"),
        (["start_from=first", "output_dir=first", "overwrite=true"], "this run's own folder"),
        (["start_from=nowhere"], "no checkpoint nowhere"),
        (["start_from=first/detector.safetensors"], "is no checkpoint"),
    ]:
        ocad("train", *QUICK, *keys).refused(message)
    assert sorted(path.name for path in Path().iterdir()) == ["a.csv", "first"]
