import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from benchmarks.accuracy import summarise
from ocad.evaluation.comparison import Comparison, holm
from ocad.evaluation.report import write_report
from ocad.evaluation.summary import Run, Summary


def report(table, folder):
    """`table` has a column for each model and a row for each data set."""
    runs = [
        Run("job", {"data.train": name, "model": model, "seed": 0}, [], {"aupr": aupr, "groups": {}}, None, name)
        for name, row in pd.DataFrame(table).rename(index="{}.csv".format).iterrows()
        for model, aupr in row.dropna().items()
    ]
    return write_report(Summary.of(runs), folder)


@pytest.mark.usefixtures("pictures")
def test_ranks_counts_and_tests_have_their_closed_forms(tmp_path):
    level = np.linspace(0.3, 0.7, 8)
    gaps = np.linspace(0.01, 0.08, 8)
    comparison = report({"low": level - gaps, "top": level + gaps, "middle": level}, tmp_path)
    table = pd.read_csv(tmp_path / "comparison.csv")
    assert table[["method", "mean_rank", "wins", "losses"]].to_numpy().tolist() == [
        ["top", 1, 16, 0], ["middle", 2, 8, 8], ["low", 3, 0, 16]
    ]  # fmt: skip
    assert table.p_friedman[0] == pytest.approx(np.exp(-16 / 2))  # chi-squared is N (k - 1), with 2 degrees of freedom
    assert table.p_holm[1:].tolist() == pytest.approx([3 * 2 / 2**8] * 2)
    assert pd.read_csv(tmp_path / "comparison_pairs.csv").p.tolist() == pytest.approx([2 / 2**8] * 3)
    assert comparison.cliques() == []
    assert "Mean rank over 8 data sets" in (tmp_path / "report.html").read_text()
    assert "| 7.csv | 0.780 | 0.700 | 0.620 |" in (tmp_path / "summary.md").read_text()
    assert (tmp_path / "critical_difference.png").exists()


def test_holm_steps_down_and_stays_in_order():
    assert holm(np.array([0.01, 0.04, 0.03, 0.005, 0.6])).tolist() == pytest.approx([0.04, 0.09, 0.09, 0.025, 0.6])


def test_a_bar_joins_only_methods_that_do_not_differ():
    noise = np.linspace(0.001, 0.01, 12) * np.tile([1, -1], 6)
    comparison = Comparison(pd.DataFrame({"a": 0.9 + noise, "b": 0.9 - noise, "c": 0.5 + noise, "d": 0.5 - noise}))
    assert comparison.cliques() == [(0, 1), (2, 3)]


@pytest.mark.filterwarnings("error")
def test_methods_that_tie_everywhere_share_their_rank():
    rows = Comparison(pd.DataFrame({name: [1.0, 0.5] for name in "abc"})).methods()
    assert {(row["mean_rank"], row["ties"], row["p_friedman"]) for row in rows} == {(2, 4, 1)}


@pytest.mark.parametrize(
    ("last", "shape", "left_out"), [([0.1, 0.2, None], (2, 3), "2.csv"), ([0.1, None, None], (3, 2), "c")]
)
def test_a_missing_result_is_named_and_gives_no_method_a_rank(tmp_path, last, shape, left_out):
    comparison = report({"a": [0.5, 0.6, 0.7], "b": [0.4, 0.7, 0.6], "c": last}, tmp_path)
    assert comparison.ranked.shape == shape
    assert f"Left out of the ranking, for missing results: {left_out}." in comparison.remarks()


@pytest.mark.parametrize("table", [{"a": [0.5], "b": [0.6]}, {"a": [0.5, 0.6]}])
def test_one_data_set_or_one_method_makes_no_comparison(tmp_path, table):
    assert report(table, tmp_path) is None
    assert not (tmp_path / "comparison.csv").exists()


@pytest.mark.usefixtures("pictures")
def test_a_methods_name_stays_text(tmp_path):
    report({"<script>$\\x$": [0.5, 0.6], "=b": [0.4, 0.5]}, tmp_path)
    assert not re.search("<script", (tmp_path / "report.html").read_text())
    assert "'=b" in (tmp_path / "comparison_pairs.csv").read_text()


def runs_on(name, **settings):
    runs = []
    for model, aupr in (("knn", 0.6), ("lof", 0.5)):
        keys = {"model": model, **settings, "data.train": name, "seed": 0}
        runs.append(Run("job", keys, ["model"], {"aupr": aupr, "groups": {}}, None, name))
    return runs


def test_separate_sweeps_are_compared_by_their_tables_though_each_has_its_own_protocol():
    comparison = Comparison.of(Summary.of([*runs_on("a", **{"data.max_rows": 9}), *runs_on("b")]))
    assert comparison.ranked.to_dict() == {"knn": {"a": 0.6, "b": 0.6}, "lof": {"a": 0.5, "b": 0.5}}


@pytest.mark.usefixtures("pictures")
def test_a_model_with_other_keys_on_each_table_is_not_one_method_and_leaves_no_earlier_ranking(tmp_path):
    write_report(Summary.of([*runs_on("a"), *runs_on("b")]), tmp_path)
    assert (tmp_path / "comparison.csv").exists()
    write_report(Summary.of([*runs_on("a", **{"model.k": 5}), *runs_on("b", **{"model.k": 99})]), tmp_path)
    assert "There is no ranking" in (tmp_path / "summary.md").read_text()
    assert not list(tmp_path.glob("c*"))


def test_a_method_that_ran_on_two_devices_is_ranked_by_both():
    runs = [*runs_on("a"), *runs_on("b")]
    again = replace(runs[0], device="cuda", metrics={"aupr": 0.8, "groups": {}})
    assert Comparison.of(Summary.of([*runs, again])).ranked.loc["a", "knn"] == pytest.approx(0.7)


def test_the_accuracy_benchmark_ranks_as_a_report_does(tmp_path):
    table = {"a": [0.5, 0.6, 0.7], "b": [0.4, 0.7, 0.6], "c": [0.1, 0.2, 0.3]}
    fits = pd.DataFrame(table).rename_axis("data").reset_index().melt("data", var_name="method", value_name="aupr")
    fits = fits.assign(suite="adbench", auroc=0.5, fit_seconds=1)
    for name in ("report", "benchmark"):
        (tmp_path / name).mkdir()
    report(table, tmp_path / "report")
    assert "mean rank" in summarise(fits, tmp_path / "benchmark")
    ours, theirs = (pd.read_csv(tmp_path / name / "comparison.csv") for name in ("report", "benchmark"))
    pd.testing.assert_frame_equal(ours.drop(columns="model"), theirs)


@pytest.mark.parametrize(
    ("metric", "first"), [("aupr", "slow"), ("auroc", "quick"), ("fit_seconds", "quick"), ("-aupr", "quick")]
)
def test_any_metric_ranks_in_its_own_direction(tmp_path, metric, first):
    figures = {
        "slow": {"aupr": 0.9, "auroc": 0.6, "fit_seconds": 9},
        "quick": {"aupr": 0.8, "auroc": 0.7, "fit_seconds": 1},
    }
    runs = [
        Run("job", {"data.train": name, "model": model, "seed": 0}, [], own | {"groups": {}}, None, name)
        for name in "ab"
        for model, own in figures.items()
    ]
    write_report(Summary.of(runs).ranked_by([metric]), tmp_path)
    best, name = pd.read_csv(tmp_path / "comparison.csv").iloc[0], metric.lstrip("-")
    assert (best.method, best.wins, best[f"mean_{name}"]) == (first, 2, figures[first][name])
    for page in ("summary.tex", "comparison.tex"):
        assert f"a & \\textbf{{{figures[first][name]:.3f}}} &" in (tmp_path / page).read_text()


def test_methods_under_different_protocols_are_not_ranked_as_rivals():
    runs = [*runs_on("a"), *runs_on("b")]
    hidden = [replace(run, settings=run.settings | {"data.unlabelled": 0.05}) for run in runs[1::2]]
    summary = Summary.of([*runs[::2], *hidden])
    assert "data.unlabelled" in summary.keys
    assert not Comparison.of(summary).has_ranking
    other_seed = [replace(run, settings=run.settings | {"seed": 5}, test_rows="other") for run in runs[1::2]]
    assert "not tested on the same rows of a, b" in Comparison.of(Summary.of([*runs[::2], *other_seed])).remarks()[0]


def test_a_method_without_the_metric_is_named_as_left_out():
    runs = [*runs_on("a"), *runs_on("b")]
    lacking = [replace(run, settings=run.settings | {"model": "svm"}, metrics={"groups": {}}) for run in runs[::2]]
    assert "Left out of the ranking, for missing results: svm." in Comparison.of(Summary.of(runs + lacking)).remarks()
