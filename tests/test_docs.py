"""The tutorials' commands run as written, and the pages link to what exists."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.cli.offline_wandb import read_run
from tests.running import ROOT, read_json, read_scores, run_process


def follow(page, folder):
    shutil.copytree(ROOT / "docs/example", folder / "docs/example")
    commands = "".join(re.findall(r"(?s)```sh\n(.*?)```", (ROOT / "docs" / page).read_text()))
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    done = subprocess.run(["bash", "-ec", commands], cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_the_table_tutorial_finds_the_leak(tmp_path):
    follow("tutorial-table.md", tmp_path)
    worst = read_scores(tmp_path / "alerts.csv").iloc[0]
    assert (worst.src_ip, worst.reason_1) == ("10.0.0.17", "bytes")
    assert read_scores(tmp_path / "hosts.csv").src_ip[0] == "10.0.0.17"
    assert not read_json(tmp_path / "summary.json")["drift"]
    assert (tmp_path / "recalibrated.safetensors").exists()


def test_the_unlabelled_tutorial_finds_the_leak_in_its_own_training_rows(tmp_path):
    follow("tutorial-unlabelled.md", tmp_path)
    worst = read_scores(tmp_path / "odd.csv")[:3]
    assert set(worst.src_ip) == {"10.0.0.17"}
    assert set(worst.reason_1) == {"bytes"}


def test_the_cells_tutorial_names_the_planted_errors(tmp_path):
    follow("tutorial-cells.md", tmp_path)
    found = read_scores(tmp_path / "wrong.csv").set_index("row")
    assert sorted(found.index) == [11, 122, 233, 344, 455]
    assert list(found.reason_1[[11, 233, 455]]) == ["total", "price", "department"]
    assert float(found.normal_1[11]) == pytest.approx(float(found.value_1[11]) / 3, rel=0.15)
    assert "the expected" in (tmp_path / "wrong.html").read_text()


def test_the_capture_tutorial_finds_the_scanner(tmp_path):
    follow("tutorial-capture.md", tmp_path)
    worst = read_scores(tmp_path / "hosts.csv").iloc[0]
    assert worst.src == "10.0.0.7"
    assert worst.alerts > 1000


def test_the_log_tutorial_finds_the_beacon_and_the_scanner(tmp_path):
    follow("tutorial-logs.md", tmp_path)
    assert list(read_scores(tmp_path / "hosts.csv")["id.orig_h"][:2]) == ["10.0.0.31", "10.0.0.23"]
    assert "10.0.0.31" in (tmp_path / "tuesday.html").read_text()
    assert read_scores(tmp_path / "clients.csv").client[0] == "203.0.113.9"
    assert list(read_scores(tmp_path / "requests.csv").status) == [404] * 200


def test_the_series_tutorial_gives_a_notice_for_each_fault(tmp_path):
    follow("tutorial-series.md", tmp_path)
    urgent = read_scores(tmp_path / "week.csv").query("urgency > 1")
    assert sorted(zip(urgent.time.str[:10], urgent.reason_1, strict=True)) == [
        ("2026-03-31", "value"),
        ("2026-04-01", "rows with value unchanged"),
        ("2026-04-03", "value"),
    ]


def test_the_paper_tutorial_ends_in_a_ranked_latex_table(tmp_path, real, monkeypatch):
    monkeypatch.setenv("OCAD_DATA", str(real("adbench").parent))
    follow("tutorial-paper.md", tmp_path)
    ranking, table = pd.read_csv(tmp_path / "paper/comparison.csv"), (tmp_path / "paper/comparison.tex").read_text()
    assert set(ranking.label) == {"theory spread=1", "theory spread=3", "theory", "ECOD", "KNN"}
    assert ranking.mean_auroc.nunique() == 5
    assert (ranking.epochs.count(), ranking.cut_off.sum()) == (3, 0)
    assert f"\\toprule\nData set & {' & '.join(ranking.label)} \\\\" in table
    assert f"Mean rank & \\textbf{{{ranking.mean_rank.min():.2f}}}" in table
    assert (tmp_path / "paper/critical_difference.pdf").read_bytes().startswith(b"%PDF")


def bare_python(folder):
    """An environment with onnxruntime and NumPy, and neither torch nor ocad."""
    venv.create(folder)
    (packages,) = folder.glob("lib/*/site-packages")
    for name in ("onnxruntime", "numpy"):
        for path in Path(sysconfig.get_path("purelib")).glob(f"{name}*"):
            (packages / path.name).symlink_to(path)
    return folder / "bin/python"


def test_the_deploying_pages_programs_give_the_scores_of_the_command(tmp_path):
    def run(python, program):
        (tmp_path / "program.py").write_text(program)
        done = subprocess.run([python, "-I", "program.py"], cwd=tmp_path, capture_output=True, text=True, timeout=300)
        assert done.returncode == 0, done.stderr
        return done.stdout

    follow("deploying.md", tmp_path)
    in_python, in_onnx, on_dask = re.findall(r"(?s)```python\n(.*?)```", (ROOT / "docs/deploying.md").read_text())
    run_process("score", "detector=flows", "input=today.csv", "output=scores.csv", cwd=tmp_path).succeeded()
    expected = read_scores(tmp_path / "scores.csv")
    assert (
        run(sys.executable, in_python + "print(detector.predict(event), len(alerts))")
        == f"[1] {expected.anomaly.sum()}\n"
    )
    alone = "from importlib.util import find_spec\nassert not find_spec('torch') and not find_spec('ocad')\n"
    run(bare_python(tmp_path / "bare"), in_onnx + alone + "np.save('onnx.npy', score)")
    np.testing.assert_allclose(np.load(tmp_path / "onnx.npy"), expected.score, atol=1e-3 * expected.score.std())
    today = pd.read_csv(tmp_path / "today.csv").reset_index(names="place")
    today.to_parquet(tmp_path / "flows", partition_cols=["protocol"])
    run(sys.executable, on_dask)
    scored = pd.read_parquet(tmp_path / "scored").sort_values("place")
    np.testing.assert_allclose(
        scored[["score", "p_value", "anomaly"]], expected[["score", "p_value", "anomaly"]], rtol=1e-5
    )


def test_the_lightning_pages_python_runs(tmp_path):
    program = "\n".join(re.findall(r"(?s)```python\n(.*?)```", (ROOT / "docs/lightning.md").read_text()))
    program += "\nassert len(scores) == 301 and figures['test_auroc'] > 0.85 and metrics['auroc'] > 0.85"
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert (tmp_path / "detector.safetensors").exists()


def test_a_users_own_model_is_trained_evaluated_scored_and_calibrated(tmp_path):
    follow("lightning.md", tmp_path)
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
    run_process("score", "detector=own-model", "input=today.csv", cwd=tmp_path).refused("'residual'", "--config-dir")


@pytest.mark.parametrize(
    "page",
    [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))],
    ids=lambda page: page.name,
)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", path.read_text().lower())
            assert anchor in [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]
