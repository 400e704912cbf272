import os
import subprocess
import tempfile
from pathlib import Path

import pandas as pd
import pytest

from tests.cli.offline_wandb import read_run
from tests.running import ROOT, logged_epochs, read_json, script, wait_for
from tests.slurm.cluster import running_cluster, stopped_after

pytestmark = pytest.mark.slurm
EPOCHS = 150


@pytest.fixture
def cluster():
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)  # munge insists
        with running_cluster(Path(folder)) as running:
            yield running


def test_concurrent_jobs_get_different_gpus_and_a_requeued_one_resumes(cluster, tmp_path):
    command = [os.environ.get("OCAD_TRAIN", script("train")), "hydra.sweep.dir=sweep", "overwrite=true"]
    command += ["launcher=slurm", "launcher.partition=main", "launcher.cpus=1", "launcher.memory_gb=1"]
    command += ["launcher.setup=['touch set-up']", "trainer.accelerator=cpu", f"trainer.max_epochs={EPOCHS}"]
    command += ["trainer.patience=999", "data=moons", "data.batch_size=64", "model.loss=logistic,squared_hinge"]
    command += ["model.width=16", "--config-dir", ROOT / "docs/example"]
    jobs = [tmp_path / f"sweep/model.loss-{loss}_seed-0" for loss in ("logistic", "squared_hinge")]
    with stopped_after(cluster.start(*command, cwd=tmp_path, stdout=subprocess.PIPE)) as sweep:
        wait_for(lambda: all(len(logged_epochs(job)) >= 3 for job in jobs))
        statuses = [read_json(job / "status.json") for job in jobs]
        assert [status["status"] for status in statuses] == ["running", "running"]
        assert {status["visible_gpus"] for status in statuses} == {"0", "1"}
        cluster.run("scontrol", "requeue", cluster.run("squeue", "-h", "-r", "-o", "%i", "-S", "i").split()[0])
        printed = sweep.communicate(timeout=300)[0]
    assert sweep.returncode == 0, printed
    assert "Resuming from" in (jobs[0] / "train.log").read_text()
    assert logged_epochs(jobs[0]).count(2) == 1
    assert [row["epoch"] for row in read_run(jobs[0]).history if "epoch" in row] == list(range(1, EPOCHS + 1))
    assert pd.read_csv(tmp_path / "sweep/summary.csv").runs.tolist() == [1, 1]
    assert (tmp_path / "set-up").exists()
