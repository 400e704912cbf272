import os
import signal
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file

from ocad.training import checkpoints
from ocad.training.callbacks import History
from tests.cli.offline_wandb import read_run
from tests.making import labelled_flows
from tests.running import logged_epochs, read_json, read_scores, run_process, wait_for

EPOCHS = 25
FALLING = [
    "model.loss=logistic",
    "model.width=32",
    "model.dropout=0.1",
    "data.batch_size=16",
    "model.learning_rate=1e-4",
]
FALLING += [f"trainer.max_epochs={EPOCHS}", f"trainer.patience={EPOCHS}"]
WITH_LONG_EPOCHS = """
import sys
from ocad.cli.train import main
from ocad.training import checkpoints

checkpoints.SAVE_SECONDS = 0
sys.argv[0] = "ocad-train"  # Hydra has a flag -c too
main()
"""


def saved_epochs(run):
    done = torch.load(f"{run}/last.ckpt", weights_only=True)["epoch"] + 1
    assert 2 <= done < EPOCHS
    return done


def test_a_killed_run_repeats_no_epoch_and_ends_with_the_same_weights(ocad, tmp_path):
    command = [sys.executable, "-c", WITH_LONG_EPOCHS, *FALLING, "output_dir=killed"]
    # An earlier test's wandb service would outlive the kill, and keep the run open.
    environment = {name: value for name, value in os.environ.items() if name != "WANDB_SERVICE"}
    with subprocess.Popen(command, env=environment) as process:
        try:
            wait_for(lambda: len(logged_epochs("killed")) >= 3)
        finally:
            process.kill()
    done = saved_epochs("killed")
    before = len(logged_epochs("killed"))
    ocad("train", *FALLING, "output_dir=killed", "seed=1").refused("different config")
    ocad("train", *FALLING, "output_dir=killed").succeeded()
    assert logged_epochs("killed")[before:] == list(range(done + 1, EPOCHS + 1))
    ocad("train", *FALLING, "output_dir=whole", "logger=none").succeeded()
    torch.testing.assert_close(
        *(load_file(f"{run}/detector.safetensors") for run in ("killed", "whole")), rtol=0, atol=0
    )
    assert [row["epoch"] for row in read_run(tmp_path / "killed").history if "epoch" in row] == list(
        range(1, EPOCHS + 1)
    )


@pytest.mark.parametrize(
    ("number", "arguments"),
    [(signal.SIGINT, ["output_dir=seed-0"]), (signal.SIGTERM, ["-m", "seed=0,1", "output_dir=."])],
    ids=["Ctrl-C in a run", "SIGTERM in a sweep"],
)
def test_a_signal_ends_with_its_code_and_a_usable_checkpoint(ocad, monkeypatch, number, arguments):
    def signalling(history, trainer, module, batch, batch_idx):
        if (trainer.current_epoch, batch_idx) == (3, 5):
            signal.raise_signal(number)

    keys = [*FALLING, "trainer.max_epochs=5", "logger=none"]
    with monkeypatch.context() as patch:
        patch.setattr(checkpoints, "SAVE_SECONDS", 0)
        patch.setattr(History, "on_train_batch_start", signalling)
        stopped = ocad("train", *keys, *arguments)
    assert (stopped.code, "Traceback" in stopped.err) == (128 + number, False)
    done = saved_epochs("seed-0")
    assert (
        read_json("seed-0/status.json").items() >= {"status": "failed", "error": f"Stopped by {number.name}."}.items()
    )
    assert not logged_epochs("seed-1")
    before = len(logged_epochs("seed-0"))
    ocad("train", *keys, "output_dir=seed-0").succeeded()
    assert logged_epochs("seed-0")[before] == done + 1


def test_two_ranks_draw_different_rows_and_each_test_row_is_scored_once(ocad, tmp_path):
    (tmp_path / "own/sampler").mkdir(parents=True)
    (tmp_path / "own/sampler/noting.yaml").write_text("_target_: noting.sampler\n")
    (tmp_path / "own/noting.py").write_text(
        "import os\nfrom ocad.sampling import support\n\n"
        "def sampler(encoder, count, generator):\n"
        "    rows = support(encoder, count, generator)\n"
        "    if count < 100:\n"
        "        print(*rows[:, 0].tolist(), file=open('rank' + os.environ['LOCAL_RANK'], 'a'))\n"
        "    return rows\n"
    )
    labelled_flows(401).to_csv("train.csv", index=False)
    labelled_flows(51, seed=1).to_csv("test.csv", index=False)
    table = [
        "data=table",
        "model=theory",
        "data.train=train.csv",
        "data.test=test.csv",
        "data.label=kind",
        "data.batch_size=32",
    ]
    own = ["data.sampler=noting", "--config-dir", "own"]
    outcome = run_process(
        "train", *table, "trainer.devices=2", "trainer.max_epochs=2", "model.width=16", *own, cwd=tmp_path
    )
    assert outcome.succeeded().out.count("Results are in") == 1
    first, second = ((tmp_path / f"rank{rank}").read_text().split() for rank in range(2))
    assert len(set(first) | set(second)) == len(first) + len(second) == 2 * 261
    (run,) = (tmp_path / "outputs").iterdir()
    assert read_run(run).exit_code == 0
    ocad("score", f"detector={run}", "input=test.csv", "output=plain.csv").succeeded()
    assert len(read_scores("plain.csv")) == 131
    assert read_scores(run / "scores.csv").score.tolist() == read_scores("plain.csv").score.tolist()
