import os
from pathlib import Path

import pandas as pd
import pytest
import yaml

from ocad import Detector
from ocad.cli.dashboard import workspace
from ocad.runs import devices
from ocad.runs.config import CONFIG_FOLDER
from ocad.runs.plan import Plan
from ocad.runs.sweep import job_name
from ocad.runs.training import Training
from tests.cli.offline_wandb import read_run
from tests.making import QUICK, flows
from tests.running import ROOT, read_json, run_process

SWEEP = ["-m", "trainer.max_epochs=2", "hydra.sweep.dir=sweep"]


def test_a_failing_job_is_recorded_everywhere_and_the_others_finish(ocad, tmp_path):
    outcome = ocad("train", *SWEEP, "model.width=8,0,16")
    assert outcome.code == 1
    assert "1 of 3 jobs did not finish:\n  model.width-0_seed-0: model.width=0" in outcome.err
    assert "wandb sync sweep/*/wandb/offline-run-*" in outcome.out
    folders = [tmp_path / f"sweep/model.width-{width}_seed-0" for width in (8, 0, 16)]
    assert [read_json(folder / "status.json")["status"] for folder in folders] == ["finished", "failed", "finished"]
    assert "model.width=0" in (folders[1] / "train.log").read_text()
    runs = [read_run(folder) for folder in folders]
    assert [(run.config["model.width"], run.exit_code) for run in runs] == [(8, 0), (0, 1), (16, 0)]
    assert [(run.name, run.group) for run in runs] == [(folder.name, "sweep") for folder in folders]
    assert len({run.id for run in runs}) == 3
    assert [run.summary["aupr"] for run in runs[::2]] == [read_json(f / "metrics.json")["aupr"] for f in folders[::2]]
    assert pd.read_csv("sweep/summary.csv")["model.width"].tolist() == [8, 16]


@pytest.mark.parametrize("fault", [ZeroDivisionError("ours"), SystemExit(0)], ids=["exception", "exit"])
def test_a_fault_keeps_its_traceback_in_the_log_and_a_rerun_does_only_what_is_left(ocad, monkeypatch, fault):
    save = Detector.save

    def faulty(detector, path):
        if detector.origin.seed == 0:
            raise fault
        save(detector, path)

    with monkeypatch.context() as patch:
        patch.setattr(Detector, "save", faulty)
        assert ocad("train", *SWEEP, "seed=0,1", "logger=none").code == 1
    assert "Traceback" in Path("sweep/seed-0/train.log").read_text()
    printed = ocad("train", *SWEEP, "seed=0,1", "logger=none").succeeded().out
    assert "seed-0: finished" in printed
    assert "seed-1: skipped" in printed
    assert pd.read_csv("sweep/summary.csv").runs.tolist() == [2]
    ocad("train", *SWEEP, "seed=0,1", "overwrite=true", "model.depth=0").refused("model.depth=0")
    ocad("train", *SWEEP, "seed=0,1", "model.depth=2").refused("seed-0 holds a run with a different config")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["trainer.devices=2"], "cannot use DDP"),
        (["data=nsl_kdd"], "NSL-KDD is missing"),
        (["model.widht=1,2"], "Did you mean model.width?"),
        (["model.width=8,8"], "twice"),
        (["launcher=local", "launcher.jobs=0"], "launcher.jobs=0"),
        (["launcher=slurm"], "needs sbatch"),
    ],
)
def test_a_hopeless_sweep_is_refused_before_it_starts(ocad, monkeypatch, arguments, message):
    monkeypatch.setenv("PATH", "")
    ocad("train", *SWEEP, "seed=0,1", *arguments).refused(message)
    assert not Path("sweep").exists()


def test_a_researchers_own_loss_and_data_sweep_in_parallel_on_shared_cores(ocad, tmp_path):
    own = ["data=moons", "model.loss=hinge,squared_hinge", "model.width=32", "launcher=local", "launcher.jobs=2"]
    run_process("train", "output_dir=sweep", *own, "--config-dir", ROOT / "docs/example", cwd=tmp_path).succeeded()
    summary = pd.read_csv("sweep/summary.csv")
    assert summary["model.loss"].tolist() == ["hinge", "squared_hinge"]
    assert summary.auroc_mean.min() > 0.8
    assert summary.aupr_mean.nunique() == 2
    for folder in Path("sweep").glob("model*"):
        assert read_json(folder / "status.json")["threads"] == max(1, devices.cpu_count() // 2)
        assert read_run(folder).config["setting"] in ("model.loss=hinge", "model.loss=squared_hinge")


def test_a_report_takes_several_folders(ocad):
    flows(200).to_csv("a.csv", index=False)
    ocad("train", *QUICK, "output_dir=a").succeeded()
    ocad("train", "model=knn", "logger=none", "output_dir=b").succeeded()
    ocad("train", *QUICK, "data=table", "data.train=a.csv", "output_dir=c").succeeded()
    assert "test rows differ" in ocad("report", "runs=[a,b,c]", "output_dir=all").succeeded().out
    assert pd.read_csv("all/summary.csv")[["data", "model"]].to_numpy().tolist() == [
        ["table", "theory"], ["wdbc", "knn"], ["wdbc", "theory"]
    ]  # fmt: skip
    ocad("report", "runs=all").refused("no finished run")


def test_job_names_are_safe_and_distinct():
    names = {job_name(["data.train"], [f"data.train={path}"]) for path in ("a/b.csv", "a=b.csv", "x" * 300, "x" * 301)}
    assert len(names) == 4
    assert all(len(name) < 200 and not set(name) & set("/=,") for name in names)


def test_jobs_spread_over_the_gpus_and_take_a_freed_one(tmp_path):
    claims = [devices.claim_gpu(tmp_path, 3) for _ in range(5)]
    assert [gpu for gpu, _ in claims] == [0, 1, 2, 0, 1]
    claims[1][1].release()
    assert devices.claim_gpu(tmp_path, 3)[0] == 1


@pytest.mark.parametrize(
    ("jobs", "each", "accelerator", "expected"),
    [(None, 1, "auto", 3), (None, 2, "gpu", 6), (5, 1, "auto", 5), (None, 2, "cpu", 7)],
)
def test_the_number_of_parallel_jobs_follows_the_visible_gpus(monkeypatch, jobs, each, accelerator, expected):
    monkeypatch.setattr("torch.cuda.device_count", lambda: 3)
    monkeypatch.setattr(devices, "cpu_count", lambda: 7)
    assert devices.parallel_jobs(jobs, each, accelerator) == expected


def test_a_job_hands_its_gpu_to_the_trainer_and_records_it(ocad, monkeypatch, tmp_path):
    def no_training(training, plan):
        raise RuntimeError(f"{plan.loop.device_type} {plan.loop.devices}")

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,6")
    monkeypatch.setattr("torch.cuda.device_count", lambda: len(os.environ["CUDA_VISIBLE_DEVICES"].split(",")))
    monkeypatch.setattr("ocad.runs.job.share_cores", lambda workers: None)
    monkeypatch.setattr(Training, "fit", no_training)
    _, lock = devices.claim_gpu(tmp_path / "sweep/.gpus", 2)
    with lock:
        ocad("train", "launcher=local", "launcher.jobs=1", "logger=none", f"output_dir={tmp_path / 'sweep'}")
    expected = {"device": "cuda:1", "visible_gpus": "4,6", "error": "RuntimeError: cuda [1]"}
    assert read_json("sweep/seed-0/status.json").items() >= expected.items()


def test_the_dashboard_plots_keys_that_runs_log():
    specification = workspace("team", "ocad", ["model.width"])._to_model().model_dump_json()
    assert all(
        key in specification for key in ("config:model.width.value", "summary:aupr", "val_loss", "setting.value")
    )


VARIANTS = list(yaml.safe_load((CONFIG_FOLDER / "variants.yaml").read_text()))


def options(group):
    return sorted(path.stem for path in (CONFIG_FOLDER / group).glob("*.yaml"))


@pytest.mark.parametrize("name", options("experiment"))
def test_the_first_and_last_job_of_each_preset_have_valid_settings(ocad, monkeypatch, name):
    swept = yaml.safe_load((CONFIG_FOLDER / f"experiment/{name}.yaml").read_text()).get("hydra", {}).get("sweeper", {})
    lists = {
        key: str(values).split(",") for key, values in swept.get("params", {}).items() if "glob" not in str(values)
    }
    assert set(lists.get("variant", ())) <= set(VARIANTS)
    planned = []

    def stop(jobs):
        planned.extend(map(Plan.of, jobs))
        raise SystemExit(0)

    monkeypatch.setattr("ocad.runs.sweep._check", stop)
    for end in (0, -1):
        ocad(
            "train", "-m", f"experiment={name}", *(f"{key}={values[end]}" for key, values in lists.items())
        ).succeeded()
    assert len(planned) >= 2


@pytest.mark.parametrize("name", VARIANTS)
def test_each_row_of_the_papers_tables_trains(ocad, name):
    small = ["data.max_rows=10", "trainer.max_epochs=1", "logger=none"] + ["search_widths=[4]"] * (name == "tc_search")
    ocad("train", f"variant={name}", *small, "output_dir=run").succeeded()
    assert 0 < read_json("run/metrics.json")["aupr"] <= 1
