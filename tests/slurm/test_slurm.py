import os
import signal
import subprocess
import tempfile
from pathlib import Path

import pandas as pd
import psutil
import pytest

from tests import gate
from tests.cli.offline_wandb import read_run
from tests.running import Outcome, logged_epochs, read_json, script, wait_for
from tests.slurm.cluster import running_cluster, stopped_after

pytestmark = pytest.mark.slurm
SMALL = ["launcher=slurm", "launcher.cpus=1", "launcher.memory_gb=1", "trainer.accelerator=cpu", "output_dir=sweep"]


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    gate.install(tmp_path)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)  # munge insists
        with running_cluster(Path(folder)) as running:
            yield running


def sweeping(cluster, *keys):
    command = [os.environ.get("OCAD_TRAIN", script("train")), *SMALL, *keys]
    return stopped_after(cluster.start(*command, stdout=subprocess.PIPE, stderr=subprocess.PIPE))


def outcome(sweep):
    out, err = sweep.communicate(timeout=300)
    return Outcome(sweep.returncode, out, err)


def statuses(jobs):
    return [read_json(job / "status.json")["status"] for job in jobs]


def test_jobs_get_different_gpus_and_resume_after_a_requeue_a_time_limit_and_a_preemption(cluster):
    jobs = [Path(f"sweep/seed-{seed}") for seed in range(2)]
    with sweeping(cluster, *gate.KEYS, "seed=0,1", "overwrite=true", "launcher.setup=['touch set-up']") as sweep:
        first, second = (gate.arrival(job)["task"] for job in jobs)
        assert {read_json(job / "status.json")["visible_gpus"] for job in jobs} == {"0", "1"}
        cluster.run("scontrol", "requeue", first)
        cluster.run("scancel", "--signal=USR2", second)  # what Slurm sends before the time limit
        for job in jobs:
            gate.arrival(job, 2)
        cluster.run("sbatch", "--partition=urgent", "--cpus-per-task=4", "--mem=100", "--wrap=touch open")
        outcome(sweep).succeeded()
    for job in jobs:
        log = (job / "train.log").read_text()
        assert (log.count("Resuming from"), log.count("ERROR")) == (2, 0)
        assert logged_epochs(job) == [1, 2, 3, 4, 5]
        assert [row["epoch"] for row in read_run(job).history if "epoch" in row] == [1, 2, 3, 4, 5]
    assert pd.read_csv("sweep/summary.csv").runs.tolist() == [2]
    assert Path("set-up").exists()


def test_a_killed_and_a_suspended_task_hold_up_no_other_and_a_rerun_submits_only_what_is_left(cluster):
    jobs = [Path(f"sweep/seed-{seed}") for seed in range(3)]
    keys = [*gate.KEYS, "seed=0,1,2", "launcher.gpus=0", "logger=none"]
    with sweeping(cluster, *keys, "launcher.suspended_minutes=0.05") as sweep:
        tasks = [gate.arrival(job)["task"] for job in jobs]
        assert len({task.partition("_")[0] for task in tasks}) == 2  # MaxArraySize is 2
        cluster.run("scancel", "--signal=KILL", "--full", tasks[0])
        cluster.run("scontrol", "suspend", tasks[1])
        wait_for(lambda: statuses(jobs)[0] == "failed")
        Path("open").touch()
        first = outcome(sweep)
    assert (first.code, statuses(jobs)) == (1, ["failed", "running", "finished"])
    assert f"seed-0: Its Slurm task {tasks[0]} ended as" in first.err
    assert "seed-1: suspended" in first.out
    assert pd.read_csv("sweep/summary.csv").runs.tolist() == [1]
    with sweeping(cluster, *keys) as sweep:
        gate.arrival(jobs[0], 2)
        cluster.run("scontrol", "resume", tasks[1])
        second = outcome(sweep).succeeded()
    assert "Waiting for 1 task(s)" in second.out
    assert [line[:18] for line in second.out.splitlines() if line.startswith("Submitted")] == ["Submitted 1 job(s)"]
    assert statuses(jobs) == ["finished"] * 3


def test_packed_jobs_share_an_allocation_and_die_alone_and_baselines_ask_for_no_gpu(cluster):
    keys = ["callbacks=gate", "--config-dir=own", "trainer.max_epochs=3", "trainer.warmup_steps=9", "logger=none"]
    networks = [Path(f"sweep/model-graded_seed-{seed}") for seed in range(2)]
    baselines = [Path(f"sweep/model-knn_seed-{seed}") for seed in range(2)]
    with sweeping(cluster, *keys, "model=graded,knn", "seed=0,1", "data.epoch_steps=2", "launcher.pack=2") as sweep:
        first, second = map(gate.arrival, networks)
        assert first["task"] == second["task"]
        os.kill(first["pid"], signal.SIGKILL)  # as the kernel does when memory runs out
        Path("open").touch()
        done = outcome(sweep)
    assert (done.code, statuses(networks + baselines)) == (1, ["failed", "finished", "finished", "finished"])
    assert "model-graded_seed-0: Its process was killed" in done.err
    asked = sorted(cluster.run("squeue", "--noheader", "--states=all", "--format=%b").split())
    assert asked == ["N/A", "gres:gpu:1"]


def test_a_stopped_command_leaves_its_jobs_alone(cluster):
    jobs = [Path(f"sweep/seed-{seed}") for seed in range(3)]
    with sweeping(cluster, *gate.KEYS, "seed=0,1,2", "launcher.parallel=1", "logger=none") as sweep:
        gate.arrival(jobs[0])
        sweep.terminate()
        assert outcome(sweep).code == 143
    assert statuses(jobs) == ["running", "queued", "queued"]
    assert cluster.run("squeue", "--noheader", "--array", "--format=%T").split().count("RUNNING") == 1
    with sweeping(cluster, *gate.KEYS, "seed=1,2", "model.depth=2", "logger=none") as sweep:
        outcome(sweep).refused("with other settings", "scancel")
    with sweeping(cluster, *gate.KEYS, "seed=1,2", "overwrite=true", "logger=none") as sweep:
        outcome(sweep).refused("is still to write", "scancel")


def test_a_refused_submission_says_why_and_costs_no_earlier_result(cluster, ocad):
    ocad("train", "trainer.max_epochs=1", "logger=none", "output_dir=sweep/seed-0").succeeded()
    with sweeping(cluster, "seed=0,1", "launcher.partition=nowhere") as sweep:
        done = outcome(sweep)
    assert done.code == 1
    assert done.err.count(": Slurm refused it: sbatch: error: invalid partition") == 2
    assert statuses([Path("sweep/seed-0"), Path("sweep/seed-1")]) == ["finished", "failed"]


def test_a_job_over_its_partitions_time_limit_fails_and_does_not_wait_for_ever(cluster):
    with sweeping(cluster, "seed=0,1", "launcher.partition=short") as sweep:
        done = outcome(sweep)
    assert (done.code, done.err.count("would never start it (PartitionTimeLimit)")) == (1, 2)
    assert not cluster.run("squeue", "--noheader")


def test_a_sweep_from_inside_a_job_hands_nothing_on_and_its_pack_gets_all_its_cores(cluster):
    keys = [
        *gate.KEYS,
        "seed=0,1,2",
        "launcher.cpus=2",
        "launcher.memory_gb=4",
        "launcher.pack=auto",
        "launcher.turns=2",
    ]
    inside = ["srun", "--mem-per-cpu=10", "--cpu-bind=mask_cpu:0x1", os.environ.get("OCAD_TRAIN", script("train"))]
    command = [*inside, *SMALL, *keys, "logger=none"]
    with stopped_after(cluster.start(*command, stdout=subprocess.PIPE, stderr=subprocess.PIPE)) as sweep:
        first, second = (gate.arrival(Path(f"sweep/seed-{seed}")) for seed in range(2))
        inherited = psutil.Process(first["pid"]).environ()
        step = cluster.run("scontrol", "--oneliner", "show", "step", f"{first['task']}.0")
        assert statuses([Path("sweep/seed-2")]) == ["queued"]
        Path("open").touch()
        assert "Submitted 3 job(s) in 1 task(s)" in outcome(sweep).succeeded().out
    assert first["task"] == second["task"]
    assert not {"SLURM_MEM_PER_CPU", "SLURM_CPU_BIND_LIST"} & {name for name, value in inherited.items() if value}
    assert " CPUs=2 " in step


def test_a_search_starts_a_trial_when_there_is_room(cluster):
    keys = ["search=optuna", "search.trials=3", "search.parallel=2", "model.width=interval(4,64)", "logger=none"]
    with sweeping(cluster, *keys, "trainer.max_epochs=3") as sweep:
        printed = outcome(sweep).succeeded().out
    assert printed.count("Submitted") == 2
    trials = pd.read_csv("sweep/trials.csv")
    assert trials.val_auroc.notna().tolist() == [True] * 3
    assert f"model.width={trials['model.width'][trials.val_auroc.idxmax()]}" in printed.splitlines()[-1]
