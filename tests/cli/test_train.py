import statistics
from pathlib import Path

import pytest
import yaml
from sklearn import metrics

from ocad.data import Wdbc
from ocad.evaluation.results import Results
from ocad.models import TheoryClassifier
from ocad.runs.folder import RunFolder
from ocad.training import fit
from tests.cli.offline_wandb import read_run
from tests.making import QUICK, labelled_flows
from tests.running import read_json, read_scores, run_process

SHORT = [*QUICK, "data.epoch_steps=2"]


@pytest.fixture(scope="module")
def default_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("default")
    outcome = run_process("train", cwd=folder).succeeded()
    (run,) = (folder / "outputs").iterdir()
    return outcome, run


def test_the_default_run_needs_nothing_and_says_what_to_do_next(default_run):
    outcome, run = default_run
    assert outcome.err == ""
    for phrase in ("malignant", "chance", "asked 5.00%", "ocad-evaluate detector=outputs/", "wandb sync outputs/"):
        assert phrase in outcome.out
    assert read_json(run / "status.json").items() >= {"status": "finished", "error": None, "device": "cpu"}.items()
    assert yaml.safe_load((run / "config.yaml").read_text())["versions"].keys() >= {"ocad", "torch"}
    assert {"precision_recall.png", "score_histogram.png", "last.ckpt"} <= {path.name for path in run.iterdir()}


def test_the_defaults_find_malignant_rows_whatever_the_seed(default_run):
    """Without training, the guard alone gives a mean of 0.90 and as little as 0.85."""
    aurocs = [read_json(default_run[1] / "metrics.json")["auroc"]]  # of seed 0
    for seed in range(1, 5):
        data = Wdbc(seed=seed)
        aurocs.append(Results.of(fit(TheoryClassifier(), data).detector, data.test).metrics["auroc"])
    assert statistics.mean(aurocs) >= 0.93
    assert min(aurocs) >= 0.89


def test_wandb_gets_the_config_curves_table_and_plots(default_run):
    recorded, saved = read_run(default_run[1]), read_json(default_run[1] / "metrics.json")
    assert (recorded.config["model.width"], recorded.config["data.name"], recorded.exit_code) == (500, "wdbc", 0)
    assert [row["epoch"] for row in recorded.history if "val_aupr" in row] == list(range(1, saved["epochs"] + 1))
    assert recorded.summary["aupr"] == recorded.summary["groups/malignant/aupr"] == saved["aupr"]
    assert {"per_group", "precision_recall", "score_histogram"} <= {key.split(".")[0] for key in recorded.history[-1]}


def test_a_failing_wandb_costs_no_result(ocad, monkeypatch):
    monkeypatch.setattr("wandb.init", lambda **_: 1 / 0)
    assert "goes on without it" in ocad("train", *QUICK[:2], "output_dir=run").succeeded().err
    assert RunFolder(Path("run")).is_finished


def test_every_figure_equals_scikit_learns_and_evaluation_repeats_it(ocad, tmp_path, monkeypatch):
    labelled_flows().to_csv("a.csv", index=False)
    ocad("train", "data=table", "data.train=a.csv", "data.label=kind", "seed=3", *SHORT, "output_dir=run").succeeded()
    scores, saved = read_scores("run/scores.csv"), read_json("run/metrics.json")
    assert saved["groups"].keys() == {"long", "heavy"}
    for name, figures in [(None, saved), *saved["groups"].items()]:
        rows = scores[scores.group.isin(["normal", name])] if name else scores
        expected = {
            "aupr": metrics.average_precision_score(rows.label, rows.score),
            "auroc": metrics.roc_auc_score(rows.label, rows.score),
            "aupr_trapezoid": metrics.auc(*metrics.precision_recall_curve(rows.label, rows.score)[1::-1]),
            "prevalence": rows.label.mean(),
            "fpr": rows.anomaly[rows.label == 0].mean(),
            "recall": metrics.recall_score(rows.label, rows.anomaly),
            "precision": metrics.precision_score(rows.label, rows.anomaly),
            "f1": metrics.f1_score(rows.label, rows.anomaly),
        }
        assert {key: figures[key] for key in expected} == pytest.approx(expected, abs=1e-6)
    assert (scores.anomaly == (scores.score > saved["threshold"])).all()
    monkeypatch.chdir(tmp_path / "run")
    ocad("evaluate", "detector=detector.safetensors", "output_dir=again").succeeded()
    assert read_json("again/metrics.json") == saved
    labelled_flows(100, seed=1).to_csv("b.csv", index=False)
    ocad("evaluate", "detector=.", "data.test=b.csv", "fpr=0.5", "output_dir=other").succeeded()
    assert read_json("other/metrics.json").items() >= {"rows": 180, "target_fpr": 0.5}.items()


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("model.widht=3", "Did you mean model.width?"),
        ("model.margins=3", "It belongs to model=geometric"),
        ("model=theroy", "Did you mean theory?"),
        ("model.width=0", "model.width=0: input should be greater than or equal to 1"),
        ("model.width=true", "should be a number"),
        ("model.loss=hing", "Did you mean hinge?"),
        ("model.normal_weight=1", "less than 1"),
        ("data.anomaly_ratio=-1", "data.anomaly_ratio=-1"),
        ("data.split=sorted", "'random' or 'ordered'"),
        ("data.seen=[ddos]", "Did you mean dos?"),
        ("fpr=5", "fpr=5"),
        ("seed=-1", "seed=-1"),
        ("logger.mode=off", "logger.mode"),
        ("+trainer.max_step=3", "Did you mean max_steps?"),
        ("+model.colour=red", "model.colour is not a known setting"),
        ("trainer.accelerator=gpu", "torch can use none"),
        ("seed=0,1", "Add -m"),
        ("data.root=data(1)", "\"data.root='data(1)'\""),
        ("nsl_kdd", "key=value"),
    ],
)
def test_a_bad_setting_fails_before_any_data_is_looked_for(ocad, tmp_path, argument, message):
    ocad("train", "data=nsl_kdd", argument).refused(message)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["model=ns_nn"], {"anomaly_ratio": 30, "sampler": "continuous"}),
        (["model=ns_nn", "data.anomaly_ratio=2"], {"anomaly_ratio": 2, "sampler": "continuous"}),
        (["model=geometric"], {"seen": []}),
        (["model=geometric", "data=nsl_kdd"], {"seen": ["dos"]}),
        (["model=geometric", "data=nsl_kdd", "data.seen=[]"], {"seen": []}),
    ],
)
def test_a_model_brings_its_recipe_and_the_command_line_wins(ocad, arguments, expected):
    assert yaml.safe_load(ocad("train", *arguments, "--cfg", "job").out)["data"].items() >= expected.items()


@pytest.mark.parametrize("command", ["train", "evaluate", "score", "calibrate", "report", "extract", "dashboard"])
def test_help_has_examples(ocad, command):
    assert f"  ocad-{command} " in ocad(command, "--help").succeeded().out


def test_a_folder_in_use_or_a_file_in_its_place_is_refused(ocad):
    with RunFolder(Path("run")).locked():
        ocad("train", *QUICK, "output_dir=run").refused("Another run")
    Path("file").touch()
    ocad("train", *QUICK, "output_dir=file").refused("cannot be written")


def test_evaluation_names_a_missing_detector(ocad):
    ocad("evaluate").refused("detector=")
    ocad("evaluate", "detector=nowhere").refused("There is no detector nowhere")


def test_a_users_own_files_are_never_taken_for_a_runs(ocad):
    Path("mine/wandb/offline-run-1-theirs").mkdir(parents=True)
    ocad("train", *QUICK[:2], "output_dir=mine").succeeded()
    ocad("train", *QUICK[:2], "output_dir=mine", "overwrite=true").succeeded()
    assert len(list(Path("mine/wandb").glob("offline-run-*"))) == 2
    assert Path("mine/wandb/offline-run-1-theirs").exists()
    Path("scores.csv").write_text("mine")
    ocad("train", *QUICK, "output_dir=.", "overwrite=true").refused("already holds a scores.csv")
    ocad("evaluate", "detector=mine", "output_dir=.").refused("already holds a scores.csv")
    ocad("score", "detector=mine", "input=scores.csv", "output=mine/scores.csv").refused("run's own file")
    assert Path("scores.csv").read_text() == "mine"


def test_changed_rows_are_neither_skipped_nor_taken_for_the_held_out_ones(ocad):
    table = ["data=table", "data.train=a.csv", "data.label=kind", "model=theory", *QUICK, "output_dir=run"]
    labelled_flows().to_csv("a.csv", index=False)
    ocad("train", *table).succeeded()
    labelled_flows()[50:].to_csv("a.csv", index=False)
    ocad("train", *table).refused("training rows have changed")
    ocad("evaluate", "detector=run").refused("a.csv has changed since training")
