import json
import re
import shutil
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from threading import Thread
from unittest.mock import patch

import numpy as np
import pytest
import wandb
import yaml
from sklearn.metrics import precision_recall_curve
from wandb.sdk.launch.sweeps.utils import create_sweep_command_args

from ocad.cli.dashboard import workspace
from ocad.evaluation.plots import draw_results
from tests.cli.offline_wandb import read_run
from tests.making import labelled_flows
from tests.running import ROOT, read_json, read_scores, run_main

SMALL = ["model.width=8", "trainer.max_epochs=2"]


@pytest.fixture(scope="module")
def moved(tmp_path_factory):
    """A search's trial with all that can be logged, copied away from where it ran."""
    folder = tmp_path_factory.mktemp("wandb")
    labelled_flows(300).to_csv(folder / "a.csv", index=False)
    labelled_flows(100, seed=1).to_csv(folder / "b.csv", index=False)
    keys = ["data=table", "model=theory", f"data.train={folder}/a.csv", f"data.test={folder}/b.csv", "data.label=kind"]
    keys += ["search=optuna", "search.trials=1", "model.depth=2,3", f"output_dir={folder}/{'s' * 200}"]
    with patch("ocad.runs.results.draw_results", draw_results):
        run_main("train", *SMALL, *keys, f"logger.tags=[{'t' * 70}]").succeeded()
    (run,) = folder.glob("s*/model*")
    return Path(shutil.move(run, folder / "moved"))


@pytest.fixture
def variables(monkeypatch):
    """Sets wandb's, which it reads only when it is first used."""

    def set_all(**values):
        for name, value in values.items():
            monkeypatch.setenv(f"WANDB_{name}", value)
        wandb.teardown()

    yield set_all
    wandb.teardown()


def test_an_offline_run_holds_every_file_that_it_names(moved):
    run, (files,) = read_run(moved), moved.glob("wandb/offline-run-*/files")
    media = [path for key, path in run.history[-1].items() if key.endswith(".path")]
    assert len(media) == 4
    assert set(media) <= set(run.files)
    assert all((files / path).is_file() and not (files / path).is_symlink() for path in media)
    assert run.artifacts == 0


def test_names_and_keys_are_within_wandbs_rules_and_the_dotted_ones_remain(moved):
    run = read_run(moved)
    assert (len(run.group), len(run.tags[0])) == (128, 64)
    assert run.config["model_width"] == run.config["model.width"] == 8
    figures = {key: value for key, value in run.summary.items() if key.startswith("groups/")}
    assert figures
    assert all(run.summary[key.replace("/", "_")] == value for key, value in figures.items())
    assert all(run.config[key.replace(".", "_")] == value for key, value in run.config.items() if key[0] != "_")


def test_the_precision_recall_table_lies_on_the_runs_curve(moved):
    (path,) = moved.glob("wandb/offline-run-*/files/media/table/pr_curve_table*")
    recalls, precisions = np.array(read_json(path)["data"]).T
    scores = read_scores(moved / "scores.csv")
    precision, recall, _ = precision_recall_curve(scores.label, scores.score)
    assert (recalls[0], recalls[-1]) == (0, 1)
    assert precisions[-1] == pytest.approx(precision[recall == 1].max(), abs=1e-5)
    assert precisions.mean() == pytest.approx(read_json(moved / "metrics.json")["aupr"], abs=0.02)


def test_the_dashboard_plots_only_what_a_trial_logs(moved):
    run = read_run(moved)
    view = workspace("team", "ocad", ["model.width"])._to_model().model_dump_json()
    configs, summaries = set(re.findall(r"config:(\w+)\.value", view)), set(re.findall(r"summary:(\w+)", view))
    assert {"model_width", "search_trial"} <= configs <= set(run.config)
    assert {"dev_aupr", "aupr"} <= summaries <= {*run.summary, *run.history[0]}
    assert '"metrics":["dev_aupr"]' in view.replace("\\", "").replace(" ", "")
    assert "pr_curve_table" in view
    assert "pr_curve_table.path" in run.history[-1]


def test_the_environment_decides_where_no_key_does(ocad, tmp_path, variables):
    variables(PROJECT="theirs", ENTITY="team", RUN_GROUP="night", TAGS="a,b", NAME="one")
    ocad("train", *SMALL, "logger.entity=mine", "output_dir=run").succeeded()
    run = read_run(tmp_path / "run")
    assert (run.project, run.entity, run.group, run.tags, run.name) == ("theirs", "mine", "night", ["a", "b"], "one")


def test_wandb_can_be_turned_off_from_the_environment(ocad, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "disabled")
    assert "wandb" not in ocad("train", *SMALL, "output_dir=run").succeeded().out
    assert not Path("run/wandb").exists()


def test_an_agents_runs_are_online_unless_it_says_otherwise(ocad, monkeypatch):
    monkeypatch.setenv("WANDB_SWEEP_ID", "sweep1")
    assert "mode: online" in ocad("train", "--cfg", "job").succeeded().out


@pytest.mark.parametrize("macro", ["args", "args_no_hyphens"])
def test_the_command_line_that_an_agent_builds_trains(ocad, tmp_path, variables, macro):
    sweep = yaml.safe_load((ROOT / "docs/example/wandb_sweep.yaml").read_text())
    assert sweep["command"][1:] == ["ocad-train", "${args_no_hyphens}"]
    values = {
        key: each.get("value") or each.get("min") or each["values"][0] for key, each in sweep["parameters"].items()
    }
    values |= {"data": "wdbc", "model.guard": False, "model.tau": None, "model.learning_rate": 1e-05}
    values |= {"data.seen": [], "trainer.max_epochs": 1}
    given = {key: {"value": value} for key, value in values.items()}
    (tmp_path / "parameters.yaml").write_text(json.dumps({"wandb_version": 1} | given))
    variables(SWEEP_ID="sweep1", RUN_ID="run1", SWEEP_PARAM_PATH="parameters.yaml", MODE="offline")
    arguments = create_sweep_command_args({"args": given})[macro]
    assert "wandb failed" not in ocad("train", *arguments).succeeded().err
    (folder,) = (tmp_path / "outputs").iterdir()
    model, run = yaml.safe_load((folder / "config.yaml").read_text())["model"], read_run(folder)
    assert (model["width"], model["guard"], model["tau"], model["learning_rate"]) == (32, False, None, 1e-5)
    assert (run.id, run.sweep, run.exit_code) == ("run1", "sweep1", 0)


def test_a_run_is_kept_offline_if_the_server_is_down(ocad, variables, monkeypatch):
    class Unavailable(BaseHTTPRequestHandler):
        def do_POST(self):
            self.send_error(503)

    monkeypatch.setattr("ocad.runs.tracking.START_SECONDS", 1)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Unavailable) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        variables(BASE_URL=f"http://127.0.0.1:{server.server_port}", API_KEY="a" * 40)
        done = ocad("train", *SMALL, "logger.mode=online", "output_dir=run").succeeded()
        server.shutdown()
    assert "recorded offline" in done.err
    assert "wandb sync run/wandb/offline-run-*" in done.out
    assert read_run(Path("run")).summary["aupr"] == read_json("run/metrics.json")["aupr"]
