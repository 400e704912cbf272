import re
from dataclasses import replace

import pandas as pd
import pytest

from ocad.evaluation.report import write_report
from ocad.evaluation.summary import Run, Summary


def run(aupr, seed, test_rows="a", group="dos", **settings):
    figures = {"aupr": aupr, "auroc": 0.5}
    metrics = None if aupr is None else figures | {"groups": {group: figures, "probe": figures}}
    return Run("job", {"seed": seed, "width": 1} | settings, ["width", "seed"], metrics, "Out of memory", test_rows)


def summary_of(runs, folder):
    write_report(Summary.of(runs), folder)
    return pd.read_csv(folder / "summary.csv")


def test_seeds_give_mean_deviation_and_count_for_each_setting(tmp_path):
    runs = [run(0.5, 0, width=10), run(0.7, 1, width=10), run(None, 2, width=10), run(0.9, 0, width=9)]
    table = summary_of(runs, tmp_path)
    assert table[["width", "runs", "failed"]].to_numpy().tolist() == [[9, 1, 0], [10, 2, 1]]
    assert table.dos_aupr_mean.tolist() == pytest.approx([0.9, 0.6])
    assert table.aupr_std.tolist() == pytest.approx([float("nan"), 0.02**0.5], nan_ok=True)
    for name in ("summary.md", "summary.tex", "report.html"):
        assert re.search(r"0\.600 .{1,5} 0\.141", text := (tmp_path / name).read_text())
        assert "Out of memory" in text


def test_runs_that_differ_in_an_unswept_key_are_not_averaged(tmp_path):
    table = summary_of([run(0.5, 0, depth=2), run(0.7, 1, depth=3), run(0.7, 1, depth=3)], tmp_path)
    assert table[["depth", "runs"]].to_numpy().tolist() == [[2, 1], [3, 1]]


def test_other_test_rows_and_seen_attacks_are_marked(tmp_path):
    table = summary_of([run(0.5, 0), run(0.7, 0, "b", width=2, **{"data.seen": ["dos"]})], tmp_path)
    assert table.notes.tolist() == ["test rows differ (set 1); seen: none", "test rows differ (set 2); seen: dos"]


def test_a_users_text_stays_text_and_the_page_needs_no_other_file(tmp_path):
    summary_of([run(0.5, 0, group="<script>$\\x$", width="=a_b|c")], tmp_path)
    page = (tmp_path / "report.html").read_text()
    assert "<svg" in page
    assert not re.search(r'<script|src=|href="[^#]', page)
    assert "'=a_b|c" in (tmp_path / "summary.csv").read_text()
    assert r"=a\_b\textbar{}c" in (tmp_path / "summary.tex").read_text()
    assert r"=a_b\|c" in (tmp_path / "summary.md").read_text()


def with_development(dev_aupr, *arguments, **settings):
    plain = run(*arguments, **settings)
    return replace(plain, metrics=plain.metrics | {"dev_aupr": dev_aupr})


def test_the_best_setting_is_named_by_dev_aupr_whatever_the_test_rows_say(tmp_path):
    runs = [with_development(0.8, 0.9, 0, width=1), with_development(0.85, 0.6, 0, width=2)]
    runs += [with_development(0.99, 0.5, 0, width=3, **{"data.seen": ["dos"]})]  # on other rows, so no rival
    assert summary_of(runs, tmp_path).dev_aupr_mean.tolist() == [0.8, 0.85, 0.99]
    assert re.findall("Best by.*", (tmp_path / "summary.md").read_text()) == [
        "Best by dev AUPR: width=2 (dev 0.850, test 0.600)"
    ]
    assert re.findall(r'class="best"><td>(\d)', (tmp_path / "report.html").read_text()) == ["2"]


def test_without_dev_aupr_no_setting_is_named(tmp_path):
    summary_of([run(0.9, 0, width=1), run(0.6, 0, width=2)], tmp_path)
    assert 'class="best"' not in (tmp_path / "report.html").read_text()


def test_runs_that_differ_in_device_are_marked(tmp_path):
    on_gpu = [replace(run(0.7, seed, width=width), device="NVIDIA H100") for seed, width in ((0, 1), (1, 2))]
    table = summary_of([run(0.5, 0), run(0.5, 0, width=2), *on_gpu], tmp_path)
    assert table.notes.tolist() == ["device: cpu", "device: NVIDIA H100", "device: NVIDIA H100, cpu"]
