"""The pages' commands run as written and find what the pages say, and the pages link to what exists."""

import os
import re
import shlex
import subprocess
import sys
import venv
from importlib.util import find_spec
from pathlib import Path
from string import Template

import numpy as np
import pandas as pd
import pytest

from ocad.networks import Network
from tests.cli.offline_wandb import read_run
from tests.running import ROOT, read_json, read_scores, run_main, run_process

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.fixture(autouse=True)
def _in_a_checkout(tmp_path, monkeypatch):
    """An empty folder but for the examples, with this environment's `python` on the path."""
    (tmp_path / "docs").mkdir()
    (tmp_path / "docs/example").symlink_to(ROOT / "docs/example")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)


def blocks(page, language):
    return re.findall(rf"(?s)```{language}\n(.*?)```", (ROOT / page).read_text())


def forget_own_model():
    """As a new process, which knows the example's network only once it has imported it."""
    sys.modules.pop("my_model", None)
    Network.kinds.pop("residual", None)


def follow(page, own_process=()):
    """Run a page's `sh` blocks. ocad's commands run in this process, which spares their imports."""
    variables = {}
    for written in "".join(blocks(page, "sh")).replace("\\\n", "").splitlines():
        line = Template(written).substitute(variables)
        program, *arguments = shlex.split(line)
        command = program.removeprefix("ocad-")
        if assignment := re.fullmatch(r'(\w+)="(.*)"', line):
            variables[assignment[1]] = assignment[2]
        elif command in own_process:
            run_process(command, *arguments, cwd=Path.cwd()).succeeded()
        elif program.startswith("ocad-"):
            forget_own_model()
            run_main(command, *arguments).succeeded()
        else:
            subprocess.run(["bash", "-c", line], check=True)


def test_the_table_tutorial_finds_the_leak_with_and_without_clean_rows_and_the_wrong_cells():
    follow("docs/tutorial-table.md")
    worst = read_scores("alerts.csv").iloc[0]
    assert (worst.src_ip, worst.reason_1) == ("10.0.0.17", "bytes")
    assert read_scores("hosts.csv").src_ip[0] == "10.0.0.17"
    assert not read_json("summary.json")["drift"]
    assert Path("recalibrated.safetensors").exists()

    oddest = read_scores("odd.csv")[:3]
    assert set(oddest.src_ip) == {"10.0.0.17"}
    assert set(oddest.reason_1) == {"bytes"}

    found = pd.read_csv("wrong.csv", dtype=str, keep_default_na=False).set_index(["order_id", "column", "value"])
    shown = re.findall(
        r"(?m)^\| (1\d{4}) \| (\w+) \| (\S+) \| ?(\S*) \|", (ROOT / "docs/tutorial-table.md").read_text()
    )
    assert list(found.index) == [cell[:3] for cell in shown]
    assert list(found.expected[2:]) == [cell[3] for cell in shown[2:]]
    np.testing.assert_allclose(found.expected[:2].astype(float), [90.44, 10.92], rtol=0.1)


def test_the_capture_example_finds_the_scanner(tmp_path):
    follow("docs/captures.md")
    worst = read_scores(tmp_path / "hosts.csv").iloc[0]
    assert worst.src == "10.0.0.7"
    assert worst.alerts > 1000


def test_the_log_example_finds_the_beacon_and_the_scanner(tmp_path):
    follow("docs/logs.md")
    assert list(read_scores(tmp_path / "hosts.csv")["id.orig_h"][:2]) == ["10.0.0.31", "10.0.0.23"]
    assert "10.0.0.31" in (tmp_path / "tuesday.html").read_text()
    assert read_scores(tmp_path / "clients.csv").client[0] == "203.0.113.9"
    assert list(read_scores(tmp_path / "requests.csv").status) == [404] * 200
    assert "first sudo for ana, in 1,009 records" in list(read_scores(tmp_path / "alerts.csv").value_1)
    listed = pd.read_csv(tmp_path / "firsts.csv")[["column", "value", "new_to", "message.user"]]
    table = "".join(f"| {column} | `{value}` | {new_to} | {user} |\n" for column, value, new_to, user in listed.values)
    assert f"|---|\n{table}\n" in (ROOT / "docs/logs.md").read_text()


def test_the_series_example_gives_a_notice_for_each_fault(tmp_path):
    follow("docs/series.md")
    assert read_scores(tmp_path / "week.csv").row.is_unique  # one tag follows another, and none misses a run
    urgent = read_scores(tmp_path / "week.csv").query("urgency > 1")
    assert sorted(zip(urgent.time.str[:10], urgent.reason_1, strict=True)) == [
        ("2026-03-31", "value"),
        ("2026-04-01", "rows with value unchanged"),
        ("2026-04-03", "value"),
    ]


@pytest.mark.usefixtures("pictures")
def test_the_paper_tutorial_ends_in_a_ranked_latex_table(tmp_path, real, monkeypatch):
    monkeypatch.setenv("OCAD_DATA", str(real("adbench").parent))
    follow("docs/tutorial-paper.md")
    ranking, table = pd.read_csv(tmp_path / "paper/comparison.csv"), (tmp_path / "paper/comparison.tex").read_text()
    assert set(ranking.label) == {"theory spread=1", "theory spread=3", "theory", "ECOD", "KNN"}
    assert ranking.mean_auroc.nunique() == 5
    assert (ranking.epochs.count(), ranking.cut_off.sum()) == (3, 0)
    assert f"\\toprule\nData set & {' & '.join(ranking.label)} \\\\" in table
    assert f"Mean rank & \\textbf{{{ranking.mean_rank.min():.2f}}}" in table
    assert (tmp_path / "paper/critical_difference.pdf").read_bytes().startswith(b"%PDF")


def run_here(program):
    """The names that a page's Python defines."""
    names = {}
    exec(program, names)
    return names


def bare_python(folder):
    """An environment with onnxruntime and NumPy, and neither torch nor ocad."""
    venv.create(folder)
    (packages,) = folder.glob("lib/*/site-packages")
    for name in ("onnxruntime", "numpy"):
        for path in Path(find_spec(name).origin).parents[1].glob(f"{name}*"):
            (packages / path.name).symlink_to(path)
    return folder / "bin/python"


def test_the_deploying_pages_programs_give_the_scores_of_the_command(tmp_path):
    def run(python, program):
        (tmp_path / "program.py").write_text(program)
        done = subprocess.run([python, "-I", "program.py"], cwd=tmp_path, capture_output=True, text=True, timeout=300)
        assert done.returncode == 0, done.stderr
        return done.stdout

    follow("docs/deploying.md")
    in_python, in_onnx, on_dask = blocks("docs/deploying.md", "python")
    run_main("score", "detector=flows", "input=today.csv", "output=scores.csv").succeeded()
    expected = read_scores(tmp_path / "scores.csv")
    names = run_here(in_python)
    assert list(names["detector"].predict(names["event"])) == [1]
    assert len(names["alerts"]) == expected.anomaly.sum()
    alone = "from importlib.util import find_spec\nassert not find_spec('torch') and not find_spec('ocad')\n"
    run(bare_python(tmp_path / "bare"), in_onnx + alone + "np.save('onnx.npy', score)")
    np.testing.assert_allclose(np.load(tmp_path / "onnx.npy"), expected.score, atol=1e-3 * expected.score.std())
    today = pd.read_csv(tmp_path / "today.csv").reset_index(names="place")
    today.to_parquet(tmp_path / "flows.parquet", partition_cols=["protocol"])
    run(sys.executable, on_dask.replace("n_workers=2", "n_workers=1"))  # each imports torch
    scored = pd.read_parquet(tmp_path / "scored").sort_values("place")
    np.testing.assert_allclose(
        scored[["score", "p_value", "anomaly"]], expected[["score", "p_value", "anomaly"]], rtol=1e-5
    )


def test_the_lightning_pages_python_runs(tmp_path):
    names = run_here("\n".join(blocks("docs/lightning.md", "python")))
    assert len(names["scores"]) == 301
    assert names["figures"]["test_auroc"] > 0.85
    assert names["metrics"]["auroc"] > 0.85
    assert (tmp_path / "detector.safetensors").exists()


def test_a_users_own_model_is_trained_evaluated_scored_and_calibrated(tmp_path):
    follow("docs/extending.md", own_process=["score"])
    (evaluation,) = (tmp_path / "outputs").iterdir()
    assert read_json(evaluation / "metrics.json") == read_json(tmp_path / "own-model/metrics.json")
    worst = read_scores(tmp_path / "alerts.csv").sort_values("score").iloc[-1]
    assert (worst.src_ip, worst.reason_1) == ("10.0.0.17", "bytes")
    assert (tmp_path / "newer.safetensors").exists()
    accuracy = read_scores(tmp_path / "own-model/history.csv").train_accuracy
    assert accuracy.iloc[0] < 0.8 < accuracy.iloc[-1]
    assert [row["train_accuracy"] for row in read_run(tmp_path / "own-model").history[:-1]] == pytest.approx(
        list(accuracy)
    )
    forget_own_model()
    run_main("score", "detector=own-model", "input=today.csv").refused("'residual'", "--config-dir")


def test_the_parts_printed_on_the_page_on_extending_train_together():
    Path("own").mkdir()
    python = "\n\n".join(blocks("docs/extending.md", "python"))
    Path("own/from_the_page.py").write_text(python)
    options = ["sampler/jittered", "loss/squared_hinge", "data/moons"]
    for option, yaml in zip(options, blocks("docs/extending.md", "yaml"), strict=True):
        path = Path(f"own/{option}.yaml")
        path.parent.mkdir()
        path.write_text(re.sub(r"my_\w+", "from_the_page", yaml))
    keys = ["data=moons", "data.sampler=jittered", "model.loss=squared_hinge", "model.width=64", "logger=none"]
    run_main("train", *keys, "trainer.max_epochs=30", "output_dir=run", "--config-dir", "own").succeeded()
    assert read_json("run/metrics.json")["auroc"] > 0.9


def readme_commands(command):
    lines = "".join(blocks("README.md", "text")).splitlines()
    return [shlex.split(line)[1:] for line in lines if line.startswith(f"ocad-{command} ")]


@pytest.mark.parametrize("keys", readme_commands("train"), ids=" ".join)
def test_the_readmes_training_commands_have_known_keys(keys):
    """`--cfg` composes one job, so each swept key gets its first value."""
    one_job = [key.partition(",")[0] for key in keys if key != "-m"]
    run_main("train", *one_job, "--cfg", "job").succeeded()


@pytest.mark.parametrize("keys", readme_commands("score"), ids=" ".join)
def test_the_readmes_scoring_commands_have_known_keys(keys):
    """Keys are checked before anything is read, so the only mistake is that nothing has been trained."""
    given = dict(key.split("=") for key in keys)
    source = Path(given["input"])
    source.parent.mkdir(parents=True, exist_ok=True)
    source.write_text("a,b\n1,2\n")
    run_main("score", *keys).refused(given["detector"])


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", path.read_text().lower())
            assert anchor in [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]
