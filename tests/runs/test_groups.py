"""The config groups for Lightning's parts, and Lightning's and Hydra's own keys."""

import io
import logging
from pathlib import Path

import pandas as pd
import pytest
import torch
import yaml
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from ocad.models import TheoryClassifier
from ocad.runs.config import CONFIG_FOLDER
from ocad.training import Loop
from tests.cli.offline_wandb import read_run
from tests.making import QUICK
from tests.running import ROOT, read_json, read_scores

MOONS = ["data=moons", "--config-dir", ROOT / "docs/example"]
RESULTS = {"detector.safetensors", "metrics.json", "scores.csv", "last.ckpt", "best.ckpt", "wandb"}
IMPATIENT = ["scheduler=plateau", "scheduler.patience=0", "+scheduler.threshold=0.99"]
OWN = """
import torch
from lightning.pytorch import Callback
from lightning.pytorch.loggers import CSVLogger
from ocad.models import NetworkModel, TheoryClassifier
from ocad.networks.perceptron import Perceptron


class Noting(Callback):
    def __init__(self, path):
        self.path = path

    def on_train_end(self, trainer, module):
        made = trainer.optimizers[0], trainer.lr_scheduler_configs[0].scheduler, trainer.logger
        with open(self.path, "w") as file:
            print(*(type(each).__name__ for each in made), made[0].param_groups[0]["lr"], file=file)


class MyOptimizer(torch.optim.SGD): ...
class MyScheduler(torch.optim.lr_scheduler.ExponentialLR): ...
class MyLogger(CSVLogger): ...


class Chatty(TheoryClassifier):
    def training_step(self, batch, batch_idx):
        self.log("each_step", float(self.global_step))
        return self.risk(batch)

    def on_validation_epoch_end(self):
        self.log("each_validation", float(self.current_epoch))

    def on_train_epoch_end(self):
        self.log("each_epoch", 10.0 * self.current_epoch)


class Released(NetworkModel):
    def prepare(self, data):
        self.network = Perceptron(data.encoder.width, 4, 2, "relu", 0.0)

    def risk(self, batch):
        features, labels, shares, _ = batch
        return shares @ torch.relu(1 - labels * self.network(features))

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())
"""


@pytest.fixture
def own(tmp_path):
    configs = {
        "callbacks/noting": "_target_: own_parts.Noting\npath: ${hydra:runtime.output_dir}/noted",
        "optimizer/mine": "_target_: own_parts.MyOptimizer\nlr: 0.5",
        "scheduler/mine": "_target_: own_parts.MyScheduler\n_partial_: true\ngamma: 0.5",
        "logger/mine": "_target_: own_parts.MyLogger\nsave_dir: null",
        "debug/mine": "# @package _global_\ntrainer: {max_epochs: 1}",
        "model/chatty": "_target_: own_parts.Chatty\nwidth: 4",
        "model/released": "_target_: own_parts.Released",
    }
    for name, text in configs.items():
        (tmp_path / "own" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / f"own/{name}.yaml").write_text(text)
    (tmp_path / "own/own_parts.py").write_text(OWN)
    return ["--config-dir", "own"]


def options(group):
    return sorted(path.stem for path in (CONFIG_FOLDER / group).glob("*.yaml"))


def rates(folder="run"):
    return pd.read_csv(f"{folder}/history.csv").filter(like="lr-").iloc[:, 0].tolist()


@pytest.mark.parametrize("name", ["sgd", "adam", "adamw", "rmsprop"])
def test_an_optimizer_is_chosen_and_takes_the_models_learning_rate(ocad, name):
    keys = [f"optimizer={name}", "model.learning_rate=0.25", "callbacks=learning_rate_monitor", "output_dir=run"]
    ocad("train", *QUICK, *keys).succeeded()
    history = pd.read_csv("run/history.csv").rename(columns=str.lower)
    assert history[f"lr-{name}"].tolist() == [0.25] * 3


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        (["scheduler=constant"], [1, 1, 1, 1]),
        (["scheduler=step", "scheduler.step_size=2"], [1, 1, 0.5, 0.5]),
        (["scheduler=cosine"], [1, (1 + 0.5**0.5) / 2, 0.5, (1 - 0.5**0.5) / 2]),
        (IMPATIENT, [1, 1, 0.1, 0.01]),
        ([*IMPATIENT, "+trainer.check_val_every_n_epoch=2"], [1, 1, 1, 1, 0.1]),
    ],
)
def test_a_scheduler_is_chosen(ocad, keys, expected):
    keys = [*keys, f"trainer.max_epochs={len(expected)}", "callbacks=learning_rate_monitor"]
    ocad("train", *QUICK, *keys, "output_dir=run").succeeded()
    assert rates() == pytest.approx([1e-3 * share for share in expected])


def test_lightnings_callbacks_stop_the_run_and_save_into_its_folder(ocad):
    keys = ["callbacks=[early_stopping,model_checkpoint,model_summary]", "callbacks.early_stopping.min_delta=9"]
    outcome = ocad("train", *QUICK, "trainer.max_epochs=9", *keys, "output_dir=run").succeeded()
    assert read_json("run/metrics.json")["epochs"] == 4
    (checkpoint,) = Path("run/checkpoints").iterdir()
    assert "=" not in checkpoint.name
    assert TheoryClassifier.load_from_checkpoint(checkpoint).width == 16
    assert "Perceptron" in outcome.out + Path("run/train.log").read_text()


def test_csv_and_tensorboard_get_the_config_the_curves_and_the_results(ocad):
    for name in ("csv", "tensorboard"):
        ocad("train", *MOONS, *QUICK, f"logger={name}", "output_dir=" + name).succeeded()
    history, metrics = pd.read_csv("csv/history.csv"), read_json("csv/metrics.json")
    logged = pd.read_csv("csv/csv/version_0/metrics.csv")
    assert logged.dev_aupr.dropna().tolist() == pytest.approx(history.dev_aupr.tolist())
    assert logged.aupr.dropna().tolist() == pytest.approx([metrics["aupr"]])
    assert yaml.safe_load(Path("csv/csv/version_0/hparams.yaml").read_text())["model.width"] == 16
    events = EventAccumulator("tensorboard/tensorboard/version_0").Reload()
    assert [event.value for event in events.Scalars("dev_aupr")] == pytest.approx(history.dev_aupr.tolist())
    assert events.Scalars("aupr")[0].value == pytest.approx(metrics["aupr"])
    assert metrics["dev_aupr"] == pytest.approx(history.dev_aupr.iloc[-1])


@pytest.mark.parametrize("sweep", [[], ["-m"]], ids=["alone", "in a sweep"])
def test_each_group_takes_a_users_own_target(ocad, own, sweep):
    keys = [
        *sweep,
        *QUICK,
        "callbacks=noting",
        "optimizer=mine",
        "scheduler=mine",
        "logger=mine",
        "output_dir=run",
        *own,
    ]
    ocad("train", *keys).succeeded()
    (noted,) = Path("run").rglob("noted")
    assert noted.read_text().split() == ["MyOptimizer", "MyScheduler", "MyLogger", "0.0625"]
    assert (noted.parent / "lightning_logs/version_0/metrics.csv").exists()
    assert "kipped" in ocad("train", *keys).succeeded().out


def test_a_users_own_debug_option_is_taken(ocad, own):
    ocad("train", "model.width=4", "logger=none", "debug=mine", "output_dir=short", *own).succeeded()
    assert len(pd.read_csv("short/history.csv")) == 1


def test_what_a_module_logs_is_recorded_in_the_epoch_that_logged_it(ocad, own):
    keys = ["model=chatty", "trainer.max_epochs=4", "+trainer.check_val_every_n_epoch=2", "output_dir=run"]
    ocad("train", *keys, *own).succeeded()
    history = pd.read_csv("run/history.csv")
    assert history.each_step.tolist() == [0, 1, 2, 3]
    assert history.each_epoch.tolist() == [0, 10, 20, 30]
    assert history.each_validation.fillna(-1).tolist() == [-1, 1, -1, 3]
    assert history.val_loss.notna().tolist() == [False, True, False, True]
    assert history.train_loss.notna().all()
    assert "dev_aupr" not in history
    assert "dev_aupr" not in read_json("run/metrics.json")
    recorded = pd.DataFrame(read_run(Path("run")).history[:4])
    pd.testing.assert_frame_equal(recorded[history.columns], history, check_dtype=False)


def test_a_model_with_its_own_configure_optimizers_trains_and_ignores_no_group(ocad, own):
    ocad("train", "model=released", *QUICK[1:], *own).succeeded()
    ocad("train", "model=released", "optimizer=sgd", *own).refused("configure_optimizers of its own")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (["optimizer=sdg"], "optimizer=sdg is unknown"),
        (["optimizer.momentum=0.5"], "It belongs to optimizer=rmsprop or optimizer=sgd"),
        (["optimizer=sgd", "optimizer.lr=-1"], "optimizer: Invalid learning rate"),
        (["optimizer=sgd", "+optimizer.colour=red"], "colour"),
        (["scheduler=plateau", "scheduler.factor=2"], "scheduler: Factor should be < 1.0"),
        (["scheduler=plateau", "scheduler.monitor=nothing"], "scheduler.monitor=nothing is not logged"),
        (["scheduler=step", "scheduler.interval=day"], "scheduler.interval=day"),
        (["callbacks=early_stopping", "callbacks.early_stopping.mode=up"], "callbacks.early_stopping: `mode`"),
        (["callbacks=early_stopping", "callbacks.early_stopping.monitor=dev_aupr"], "no labelled anomalies"),
        (["+callbacks.mine._target_=torch.nn.ReLU"], "must be a subclass of Callback"),
        (["+trainer.profiler=fancy"], "Lightning refuses"),
        (["+trainer.logger=false"], "a config group of its own"),
    ],
)
def test_a_mistake_in_a_group_is_named(ocad, keys, message):
    ocad("train", *QUICK, *keys).refused(message)


@pytest.mark.parametrize("key", [*(f"debug={name}" for name in options("debug")), "+trainer.fast_dev_run=true"])
def test_a_dry_run_leaves_no_result(ocad, key):
    assert "dry run" in ocad("train", "model.width=8", key, "output_dir=run").succeeded().out
    assert read_json("run/status.json")["status"] == "dry run"
    assert not RESULTS & {path.name for path in Path("run").iterdir()}
    ocad("report", "runs=run").refused("no finished run")


def test_a_dry_run_stands_in_no_runs_way_and_replaces_none(ocad):
    keys = [*QUICK, "output_dir=run"]
    ocad("train", *keys, "debug=limit").succeeded()
    ocad("train", *keys).succeeded()
    for key in ("debug=limit", "+trainer.fast_dev_run=true"):
        ocad("train", *keys, key, "overwrite=true").refused("a dry run must not replace")
    assert read_json("run/status.json")["status"] == "finished"


def test_a_sweep_of_dry_runs_succeeds_without_a_report(ocad):
    assert ocad("train", "-m", "seed=0,1", "debug=fdr", "output_dir=sweep").succeeded().out.count(": dry run") == 2
    assert not Path("sweep/report.html").exists()


def test_the_profiler_prints_and_lightnings_banners_do_not(ocad, tmp_path, monkeypatch):
    printed = io.StringIO()
    for name in ("lightning", "lightning.pytorch", "lightning.fabric"):
        for handler in logging.getLogger(name).handlers:
            if type(handler) is logging.StreamHandler:  # it holds the standard error that its import found
                monkeypatch.setattr(handler, "stream", printed)
    ocad("train", *QUICK, "+trainer.profiler=simple", "output_dir=run").succeeded()
    assert printed.getvalue().startswith("FIT Profiler Report")
    assert "run_training_batch" in printed.getvalue()
    assert "run_training_batch" in (tmp_path / "run/train.log").read_text()


@pytest.mark.parametrize("model", ["theory", "geometric", "graded", "cells", "deep_svdd"])
def test_mixed_precision_clips_gradients(ocad, model):
    keys = [f"model={model}", *QUICK, "data.max_rows=64", "data.epoch_steps=2", "trainer.precision=bf16-mixed"]
    ocad("train", *keys, "+trainer.gradient_clip_val=1e-20", "output_dir=clipped").succeeded()
    ocad("train", *keys, "output_dir=free").succeeded()
    assert not read_scores("clipped/scores.csv").score.equals(read_scores("free/scores.csv").score)


def test_hydras_own_keys_place_the_run(ocad):
    ocad("train", *QUICK, "hydra.run.dir=here/${seed}", "hydra.output_subdir=.hydra").succeeded()
    assert Path("here/0/.hydra/overrides.yaml").exists()
    ocad("evaluate", "detector=here/0", "hydra.run.dir=again").succeeded()
    assert read_json("again/metrics.json") == read_json("here/0/metrics.json")
    ocad("train", *QUICK, "hydra.run.dir=other/folder", "output_dir=wins").succeeded()
    ocad("train", *QUICK, "hydra.run.dir=not/made", "model.depth=0").refused("model.depth")
    read_scores("wins/scores.csv")[["score"]].to_csv("a.csv", index=False)
    ocad("train", *QUICK, "hydra.job.chdir=true", "output_dir=moved", "data=table", "data.train=a.csv").succeeded()
    assert Path("moved/metrics.json").exists()
    assert sorted(path.name for path in Path().iterdir()) == ["a.csv", "again", "here", "moved", "wins"]


def test_devices_auto_is_every_gpu_or_one_cpu_process(ocad, monkeypatch):
    ocad("train", "-m", "model=theory,knn", *QUICK[1:], "trainer.devices=auto").succeeded()
    assert not Loop(devices="auto").is_distributed
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    loop = Loop(devices="auto")
    assert loop.device_names() == ["cuda:0", "cuda:1", "cuda:2"]
    loop.take_one_device()
    assert loop.device_names() == ["cuda:0"]
