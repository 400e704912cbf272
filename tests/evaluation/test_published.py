"""Other papers' figures in a report, its deviations, and names of one's own."""

from pathlib import Path

import pandas as pd
import pytest
import yaml

from ocad.atomic import write_json

FIGURES = {"6_cardio": [0.90, 0.94], "12_fault": [0.70, 0.70]}
LONG = "method,data,auroc,auroc_std,source\nDTE,cardio,0.95,0.02,A paper\nDTE,Fault,0.8,,A paper\nDTE,wine,0.9,,\n"


@pytest.fixture(autouse=True)
def _runs(ocad):
    for table, figures in FIGURES.items():
        for seed, figure in enumerate(figures):
            (folder := Path(f"runs/{table}-{seed}")).mkdir(parents=True)
            config = {"data": {"name": table, "protocol": "published"}, "seed": seed, "swept": ["data.name", "seed"]}
            config["choices"] = {"data": "adbench", "model": "knn", "protocol": "published"}
            (folder / "config.yaml").write_text(yaml.safe_dump(config))
            write_json(folder / "status.json", {"status": "finished", "test_rows": f"{table}{seed}"})
            write_json(folder / "metrics.json", {"aupr": 0.5, "auroc": figure, "groups": {}})


def report(ocad, theirs, *keys):
    Path("theirs.csv").write_text(theirs)
    return ocad("report", "published=theirs.csv", *keys or ["runs=runs", "metric=auroc"])


@pytest.mark.parametrize(
    "theirs",
    [
        LONG,
        "dataset,DTE\ncardio,0.95 ± 0.01\n12_fault,0.8\nwine,0.9\n",
        "table;DTE\ncardio;0,95\nfault;0,8\nwine;0,9\nyeast;-\n",
    ],
    ids=["a row for each figure", "a paper's table", "as a spreadsheet saves it"],
)
def test_published_figures_are_ranked_and_marked(ocad, theirs):
    out = report(ocad, theirs).succeeded().out
    ranking = pd.read_csv("runs/comparison.csv")
    assert ranking[["label", "mean_rank", "published"]].to_numpy().tolist() == [
        ["DTE (published)", 1, True],
        ["knn", 2, False],
    ]
    assert ranking.mean_auroc.tolist() == pytest.approx([0.875, 0.81])
    assert "without runs are left out: wine" in out
    assert "were not rerun" in Path("runs/report.html").read_text()


def test_latex_has_deviations_sources_and_the_names_that_are_set(ocad):
    names = "names={knn: 5-NN & co, 6_cardio: Cardio, DTE: DTE-C, auroc: ROC}"
    report(ocad, LONG, "runs=runs", "metric=auroc", names).succeeded()
    latex = Path("runs/comparison.tex").read_text()
    assert r"Data set & DTE-C (published) & 5-NN \& co \\" in latex
    assert r"Cardio & \textbf{0.950 $\pm$ 0.020} & 0.920 $\pm$ 0.028 \\" in latex
    assert r"Mean AUROC & \textbf{0.875} & 0.810 $\pm$ 0.014 \\" in latex
    assert "are from A paper" in latex.partition(r"\end{tabular}")[2]
    summary = Path("runs/summary.tex").read_text()
    assert "Table & Runs & ROC &" in summary
    assert "Cardio & 2 &" in summary


def test_one_data_set_is_ranked_too(ocad):
    report(ocad, LONG, "runs=runs/6_cardio*", "metric=auroc", "output_dir=one").succeeded()
    assert pd.read_csv("one/comparison.csv").mean_auroc.tolist() == pytest.approx([0.95, 0.92])


@pytest.mark.parametrize(
    ("theirs", "keys", "message"),
    [
        ("data,DTE\ncardio,0.9\n", [], "Say which metric"),
        (LONG, [], "has no column aupr"),
        ("data,DTE\ncardio,95.2\n", ["metric=auroc"], "not in percent"),
        ("data,DTE\ncardio,0.9\n6_Cardio,0.8\n", ["metric=auroc"], "twice"),
        ("data,DTE\ncardio,high\n", ["metric=auroc"], "Leave the cell"),
        (";DTE\ncardio;0,95\nfault;0,8\nwine;0,9\nyeast;-\n", ["metric=auroc"], "Name every column"),
        ("data,DTE\n", ["metric=auroc"], "theirs.csv"),
        ("data,DTE\ncardio,\n", ["metric=auroc"], "has no figures"),
        ("data,DTE\nwine,0.9\n", ["metric=auroc"], "the runs on"),
        (LONG, ["metric=auroc", "names={kn: 5-NN}"], "Did you mean knn?"),
        (LONG, ["metric=auroc", "names=[a,b]"], "neither"),
    ],
)
def test_a_mistake_is_named_before_anything_is_written(ocad, theirs, keys, message):
    report(ocad, theirs, "runs=runs", *keys).refused(message)
    assert not Path("runs/summary.csv").exists()
