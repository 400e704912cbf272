from pathlib import Path

import pandas as pd
import pytest
import yaml

from ocad import Detector
from ocad.runs.config import CONFIG_FOLDER
from ocad.runs.folder import RunFolder
from ocad.runs.plan import Plan
from ocad.runs.sweep import Sweep, job_name
from tests.cli.offline_wandb import read_run
from tests.making import QUICK, flows
from tests.running import ROOT, read_json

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
        (["launcher=local", "trainer.devices=[2,3]"], "names GPUs"),
        (["launcher=slurm"], "needs sbatch"),
        (["launcher=slurm", "launcher.pack=0"], "launcher.pack=0"),
        (["model.width=interval(8,16)"], "search=optuna"),
    ],
)
def test_a_hopeless_sweep_is_refused_before_it_starts(ocad, monkeypatch, arguments, message):
    monkeypatch.setenv("PATH", "")
    ocad("train", *SWEEP, "seed=0,1", *arguments).refused(message)
    assert not Path("sweep").exists()


def test_a_researchers_own_loss_and_data_are_swept(ocad):
    own = ["data=moons", "model.loss=hinge,squared_hinge", "model.width=32", "--config-dir", ROOT / "docs/example"]
    ocad("train", "-m", "trainer.max_epochs=60", "output_dir=sweep", *own).succeeded()
    summary = pd.read_csv("sweep/summary.csv")
    assert summary["model.loss"].tolist() == ["hinge", "squared_hinge"]
    assert summary.auroc_mean.min() > 0.8
    assert summary.aupr_mean.nunique() == 2
    settings = {read_run(folder).config["setting"] for folder in Path("sweep").glob("model*")}
    assert settings == {"model.loss=hinge", "model.loss=squared_hinge"}


def test_a_report_takes_several_folders(ocad):
    flows(200).to_csv("a.csv", index=False)
    ocad("train", *QUICK, "output_dir=a").succeeded()
    ocad("train", "model=knn", "logger=none", "output_dir=b").succeeded()
    ocad("train", *QUICK, "data=table", "model=theory", "data.train=a.csv", "output_dir=c").succeeded()
    assert "test rows differ" in ocad("report", "runs=[a,b,c]", "output_dir=all").succeeded().out
    assert pd.read_csv("all/summary.csv")[["data", "model"]].to_numpy().tolist() == [
        ["table", "theory"], ["wdbc", "knn"], ["wdbc", "theory"]
    ]  # fmt: skip
    ocad("report", "runs=all").refused("no finished run")


def test_job_names_are_safe_and_distinct():
    names = {job_name(["data.train"], [f"data.train={path}"]) for path in ("a/b.csv", "a=b.csv", "x" * 300, "x" * 301)}
    assert len(names) == 4
    assert all(len(name) < 200 and not set(name) & set("/=,") for name in names)


def test_a_finished_job_whose_training_rows_have_changed_is_not_skipped(ocad):
    keys = [*SWEEP, "data=table", "data.train=a.csv", "model=knn", "seed=0,1", "logger=none"]
    flows(200).to_csv("a.csv", index=False)
    ocad("train", *keys).succeeded()
    earlier = Path("sweep/seed-1/scores.csv").read_text()
    assert "2 of them already finished" in ocad("train", *keys).succeeded().out
    flows(200, seed=1).to_csv("a.csv", index=False)
    ocad("train", *keys).refused("training rows have changed", "overwrite=true")
    assert Path("sweep/seed-1/scores.csv").read_text() == earlier
    ocad("train", *keys, "overwrite=true").succeeded()
    assert Path("sweep/seed-1/scores.csv").read_text() != earlier
    Path("a.csv").unlink()
    assert "cannot be read" in ocad("train", *keys).succeeded().err


def test_a_sweep_that_cannot_overwrite_one_job_overwrites_none(ocad):
    keys = [*SWEEP, "model=knn", "seed=0,1", "logger=none"]
    ocad("train", *keys).succeeded()
    with RunFolder(Path("sweep/seed-1")).locked():
        ocad("train", *keys, "overwrite=true").refused("Another run is writing")
    assert RunFolder(Path("sweep/seed-0")).is_finished


def test_a_sweep_over_data_sets_ends_in_a_ranking(ocad):
    keys = ["data=wdbc,synthetic", "model=knn,lof,isolation_forest", "data.max_rows=100", "logger=none"]
    assert "mean rank" in ocad("train", *SWEEP, *keys).succeeded().out
    aupr = pd.read_csv("sweep/summary.csv").pivot_table("aupr_mean", "data", "model")
    ranks = pd.read_csv("sweep/comparison.csv").set_index("method").mean_rank
    assert ranks.to_dict() == aupr.rank(axis=1, ascending=False).mean().to_dict()


VARIANTS = list(yaml.safe_load((CONFIG_FOLDER / "variants.yaml").read_text()))


def options(group):
    return sorted(path.stem for path in (CONFIG_FOLDER / group).glob("*.yaml"))


@pytest.mark.parametrize("name", [name for name in options("experiment") if not name.startswith("search")])
def test_the_first_and_last_job_of_each_preset_have_valid_settings(ocad, monkeypatch, name):
    monkeypatch.setattr("ocad.data.suites.Suite.tables", classmethod(lambda cls, root, download: ["present"]))
    planned = []

    def plan_the_ends(sweep, jobs):
        variants = {each.removeprefix("variant=") for job in jobs for each in job if each.startswith("variant=")}
        assert variants <= set(VARIANTS)
        planned.extend(Plan.of(sweep.compose(job).settings) for job in {jobs[0], jobs[-1]})
        raise SystemExit(0)

    monkeypatch.setattr(Sweep, "_admit", plan_the_ends)
    ocad("train", "-m", f"experiment={name}").succeeded()
    assert planned


def test_each_row_of_the_papers_tables_has_valid_settings_and_each_kind_trains(ocad, monkeypatch):
    """A row that differs from an earlier one only in its network's size is checked, but not trained."""
    rows, kinds = yaml.safe_load((CONFIG_FOLDER / "variants.yaml").read_text()), {}
    for name, row in rows.items():
        model = {key: value for key, value in row.get("model", {}).items() if key not in ("width", "depth")}
        kinds.setdefault(repr(row | {"model": model}), name)
    trained = [name for name in kinds.values() if name != "tc_search"]
    admit = Sweep._admit

    def check_the_others_too(sweep, jobs):
        for name in rows.keys() - kinds.values():
            Plan.of(sweep.compose([f"variant={name}"]).settings)
        return admit(sweep, jobs)

    small = ["data.max_rows=10", "trainer.max_epochs=1", "logger=none", "keep=metrics"]
    ocad("train", "variant=tc_search", "search_widths=[4]", *small, "output_dir=rows/search").succeeded()
    monkeypatch.setattr(Sweep, "_admit", check_the_others_too)
    ocad("train", "-m", f"variant=glob([{','.join(trained)}])", *small, "output_dir=rows").succeeded()
    auprs = [read_json(path)["aupr"] for path in Path("rows").glob("*/metrics.json")]
    assert len(auprs) == len(kinds)
    assert all(0 < aupr <= 1 for aupr in auprs)
