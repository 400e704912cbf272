"""What spares a small job its fixed costs must not change its result."""

from itertools import count
from pathlib import Path

import pytest

from ocad.data.base import module
from ocad.errors import Interrupted
from ocad.tables import reader
from ocad.training import checkpoints
from ocad.training.callbacks import History
from tests.cli.offline_wandb import read_run
from tests.making import QUICK, labelled_flows
from tests.running import logged_epochs, read_json


def counting(monkeypatch, owner, name):
    calls, function = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *arguments, **keys: calls.append(1) or function(*arguments, **keys))
    return calls


def figures(folder):
    return read_json(f"{folder}/metrics.json") | {"fit_seconds": None}


@pytest.mark.parametrize(("other", "readings"), [("graded", 1), ("cells", 2)])
def test_a_sweep_parses_once_and_encodes_once_for_each_seed_with_the_results_of_single_runs(
    ocad, monkeypatch, other, readings
):
    """`graded` marks gaps in the same encoding. `cells` reads the file in its own way."""
    rows = labelled_flows()
    rows.assign(duration=rows.duration.where(rows.index % 9 > 0)).to_csv("rows.csv", index=False)
    keys = ["data=table", "data.train=rows.csv", "data.label=kind", "data.epoch_steps=2", *QUICK]
    parsed, prepared = counting(monkeypatch, reader, "typed"), counting(monkeypatch, module, "_prepare")
    ocad(
        "train", "-m", *keys, f"model={other},theory", "data.batch_size=32,64", "seed=0,1", "output_dir=sweep"
    ).succeeded()
    assert (len(parsed), len(prepared)) == (1 + readings, 2 * readings)  # the first parse is the launch's check
    for model in (other, "theory"):
        ocad("train", *keys, f"model={model}", "data.batch_size=64", "seed=1", f"output_dir={model}").succeeded()
        swept = Path(f"sweep/model-{model}_data.batch_size-64_seed-1")
        assert (swept / "scores.csv").read_text() == Path(model, "scores.csv").read_text()


def test_only_metrics_are_kept_and_serve_reports_wandb_and_resuming(ocad):
    keys = ["-m", "model.width=16", "trainer.max_epochs=3", "seed=0,1", "output_dir=sweep"]
    ocad("train", *keys, "keep=metrics").succeeded()
    kept = {path.name for path in Path("sweep/seed-0").glob("[!.]*")}
    assert kept == {"config.yaml", "metrics.json", "status.json", "wandb"}
    before, logged = figures("sweep/seed-0"), read_run(Path("sweep/seed-0"))
    assert logged.summary["aupr"] == before["aupr"]
    assert [row["epoch"] for row in logged.history if "epoch" in row] == [1, 2, 3]
    assert ocad("train", *keys, "keep=metrics").succeeded().out.count("skipped") == 2
    ocad("evaluate", "detector=sweep/seed-0").refused("keep=metrics")
    assert ocad("train", *keys).succeeded().out.count(": finished") == 2
    assert figures("sweep/seed-0") == before
    assert ocad("train", *keys, "keep=metrics").succeeded().out.count("skipped") == 2
    assert Path("sweep/seed-0/detector.safetensors").exists()


@pytest.mark.parametrize("keep", ["all", "metrics"])
def test_short_epochs_share_a_checkpoint_and_a_stopped_run_ends_as_an_unbroken_one(ocad, monkeypatch, keep):
    keys = ["model.width=16", "model.dropout=0.1", "trainer.max_epochs=12", "logger=none", f"keep={keep}"]
    clock, record = count(), History.on_train_epoch_end

    def stopping(history, trainer, module):
        record(history, trainer, module)
        if len(history.epochs) == 8:
            raise Interrupted(143)

    with monkeypatch.context() as patch:
        patch.setattr(checkpoints, "time", type("Seconds", (), {"monotonic": staticmethod(lambda: next(clock))}))
        patch.setattr(History, "on_train_epoch_end", stopping)
        saves = counting(patch, checkpoints.AtomicCheckpoints, "save_checkpoint")
        assert ocad("train", *keys, "output_dir=run").code == 143
    assert len(saves) == 2 + (keep == "all")  # each epoch takes a second
    assert "Resuming" in ocad("train", *keys, "output_dir=run").succeeded().out
    ocad("train", *keys, "output_dir=whole").succeeded()
    assert figures("run") == figures("whole")
    if keep == "all":
        assert logged_epochs("run")[8:] == list(range(7, 13))
