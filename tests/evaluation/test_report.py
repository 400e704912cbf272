import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from ocad.evaluation.report import write_report
from ocad.evaluation.summary import Criterion, Run, Summary
from ocad.evaluation.summary_plots import _effect
from ocad.theory.bounds import outside_theorem


def run(aupr, seed, test_rows="a", group="dos", **settings):
    figures = {"aupr": aupr, "auroc": 0.5}
    metrics = None if aupr is None else figures | {"groups": {group: figures, "probe": figures}}
    return Run("job", {"seed": seed, "width": 1} | settings, ["width", "seed"], metrics, "Out of memory", test_rows)


def summary_of(runs, folder):
    write_report(Summary.of(runs), folder)
    return pd.read_csv(folder / "summary.csv")


@pytest.mark.usefixtures("pictures")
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


@pytest.mark.usefixtures("pictures")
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


def test_latex_has_rules_words_for_headers_and_the_best_in_bold(tmp_path):
    keys = {"data": "adbench", "data.name": "6_cardio", "fpr": 0.01}
    summary_of([run(aupr, 0, **keys, **{"model.learning_rate": aupr}) for aupr in (0.5, 0.7)], tmp_path)
    lines = (tmp_path / "summary.tex").read_text().splitlines()
    assert "Data set: adbench 6_cardio. Asked for fpr=0.01." in lines[1]
    top = lines.index(r"\toprule")
    assert lines[top + 1].startswith("Width & Learning rate & Runs & AUPR & AUROC")
    assert [line.split(" & ")[3] for line in lines[top + 3 : top + 5]] == ["0.500", r"\textbf{0.700}"]
    assert (lines[top + 2], lines[top + 5]) == (r"\midrule", r"\bottomrule")


@pytest.mark.parametrize(
    ("leads", "sentence"), [([0.05, -0.03, 0.02], "within noise"), ([0.02, 0.021, 0.019], "That lead is clear")]
)
def test_two_settings_get_a_paired_test_over_their_seeds(tmp_path, leads, sentence):
    low = np.array([0.2, 0.5, 0.8])  # only pairing can show a lead among these
    figures = {1: low, 2: low + leads}
    summary_of([run(figures[width][seed], seed, width=width) for width in (1, 2) for seed in range(3)], tmp_path)
    paired = pd.read_csv(tmp_path / "paired.csv").iloc[0]
    assert (paired.setting, paired.other) == ("width=2", "width=1")
    assert paired.p == pytest.approx(stats.ttest_rel(figures[2], low).pvalue)
    assert sentence in (tmp_path / "summary.md").read_text()


@pytest.mark.usefixtures("pictures")
def test_a_grid_gets_main_effects_and_a_heat_map_as_pdf_and_leaves_no_earlier_figure(tmp_path):
    grid = [run(width / 10 + depth / 100, 0, width=width, depth=depth) for width in (1, 2) for depth in (1, 2, 3)]
    grid = [replace(each, swept=["width", "depth"]) for each in grid]
    (tmp_path / "mine.pdf").touch()
    summary_of(grid, tmp_path)
    names = ["aupr_by_depth.pdf", "aupr_by_width.pdf", "aupr_by_width_and_depth.pdf"]
    assert sorted(path.name for path in tmp_path.glob("aupr*")) == names
    assert all(b"/Type3" not in (tmp_path / name).read_bytes() for name in names)
    heat_map = (tmp_path / "report.html").read_text().partition("AUPR against width and depth")[2]
    assert re.findall(r">(0\.\d{3})<", heat_map) == ["0.110", "0.120", "0.130", "0.210", "0.220", "0.230"]
    write_report(Summary.of(grid[::3]).ranked_by(["dos_auroc"]), tmp_path)
    assert "mine.pdf" in {path.name for path in tmp_path.glob("*.pdf")} - set(names)
    assert not list(tmp_path.glob("aupr*"))


def test_a_main_effect_is_the_mean_over_the_other_keys_and_varies_only_with_the_seed():
    runs = [run(depth / 10 + seed / 100, seed, depth=depth) for depth in (1, 5) for seed in range(3)]
    effect = _effect(Summary.of(runs).settings, Criterion())
    assert (effect.mean, effect.std) == pytest.approx((0.31, 0.01))


def test_remarks_that_differ_only_in_their_numbers_are_said_once():
    runs = [replace(run(0.5, 0, width=n), remarks=outside_theorem(100, 100 * n, 0.5)) for n in (2, 3, 30)]
    assert " ".join(Summary.of(runs).remarks()).count("outside Theorem 1") == 1
