"""A callback that holds jobs in their third epoch, so that a test can do things to them while they run."""

import json
from pathlib import Path

from tests.running import wait_for

MODULE = """
import json, os, time
from pathlib import Path
from lightning.pytorch import Callback
from ocad.training import checkpoints

checkpoints.SAVE_SECONDS = 0  # as if the epochs were long

class Gate(Callback):
    def on_train_epoch_start(self, trainer, module):
        if trainer.current_epoch == 2:
            with Path(trainer.default_root_dir, "arrivals").open("a") as file:
                array, task = os.environ.get("SLURM_ARRAY_JOB_ID"), os.environ.get("SLURM_ARRAY_TASK_ID")
                name = f"{array}_{task}" if array else os.environ.get("SLURM_JOB_ID")
                print(json.dumps({"pid": os.getpid(), "task": name}), file=file)
            while not Path("open").exists():
                time.sleep(0.05)
"""
EPOCHS = 5
KEYS = ["callbacks=gate", "model.width=16", "model.loss=logistic", f"trainer.max_epochs={EPOCHS}", "--config-dir=own"]


def install(folder):
    (folder / "own/callbacks").mkdir(parents=True)
    (folder / "own/callbacks/gate.yaml").write_text("_target_: gate_callback.Gate\n")
    (folder / "own/gate_callback.py").write_text(MODULE)


def arrival(job, count=1):
    """The process and Slurm task of a job, once it has come to the gate this often."""
    path = Path(job) / "arrivals"
    wait_for(lambda: path.exists() and path.read_text().count("\n") >= count)
    return json.loads(path.read_text().splitlines()[count - 1])
