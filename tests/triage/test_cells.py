"""The list of wrong cells, of the very file that the detector was trained on."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from benchmarks.cells import on_dirty_table, on_planted_errors, trained_on
from ocad import Detector
from ocad.detector.sharing import for_sharing
from ocad.errors import InputError
from tests.running import read_json, read_scores

COLUMNS = ["row", "line", "column", "value", "expected", "probability"]
BRIEFLY = ["data=table", "model=cells", "model.width=8", "data.epoch_steps=5", "logger=none", "output_dir=run"]


def orders(count, seed):
    """All cells are text. 200 zip codes fix 80 cities, and 120 articles their prices."""
    fixed, generator = np.random.default_rng(0), np.random.default_rng(seed)
    cities = ["".join(fixed.choice(list("abcdefghiklmnoprstu"), 8)).title() for _ in range(80)]
    prices, zips = fixed.lognormal(3, 1, 120).round(2), generator.integers(200, size=count)
    articles, weights = generator.integers(120, size=count), generator.uniform(1, 20, count)
    table = {
        "order_id": [f"OR-{seed}{number:05}" for number in range(count)],
        "day": np.datetime64("2026-01-01") + generator.integers(300, size=count),
        "zip": [f"Z{1000 + 37 * each}" for each in zips],
        "city": [cities[each % 80] for each in zips],
        "article": [f"A-{each:03}" for each in articles],
        "price": prices[articles],
        "weight": weights.round(2),
        "postage": (3 + 2 * weights + generator.normal(0, 0.2, count)).round(2),
        "password": [f"hunter{each}" for each in generator.integers(5, size=count)],
    }
    return pd.DataFrame(table).astype(str)


CLEAN = orders(3000, seed=1)
ERRORS = {
    "another city": {(row, "city"): CLEAN.city[row + 1] for row in range(10, 400, 20)},
    "a misspelt city": {(row, "city"): CLEAN.city[row][:3] + "x" + CLEAN.city[row][4:] for row in range(410, 600, 20)},
    "another price": {(row, "price"): CLEAN.price[row + 1] for row in range(610, 800, 20)},
    "a slipped point": {(row, "postage"): f"{float(CLEAN.postage[row]) * 10:.1f}" for row in range(810, 1000, 20)},
    "no number": {(1010, "weight"): "1xx19", (1030, "postage"): "=1+1", (2990, "price"): "12..5"},
    "no date": {(1110, "day"): "03/04/2026", (1130, "day"): "2026-02-30"},
    "no code": {(1210, "order_id"): "OR100123"},
}
DIRTY = CLEAN.copy()
for (row, column), value in (cell for cells in ERRORS.values() for cell in cells.items()):
    DIRTY.loc[row, column] = value


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cells")
    DIRTY.to_csv(folder / "dirty.csv", index=False)
    trained_on(folder / "dirty.csv", seed=0).save(folder / "detector.safetensors")
    return folder


@pytest.fixture(scope="module")
def checker(folder):
    return Detector.load(folder)


@pytest.fixture(scope="module")
def listed(checker, folder):
    return checker.cells(folder / "dirty.csv")


def read_cells(path="cells.csv"):
    return pd.read_csv(path, dtype={"value": str, "expected": str}, keep_default_na=False)


def places(cells):
    return set(zip(cells.row, cells.column, strict=True))


@pytest.mark.parametrize("kind", ERRORS)
def test_each_kind_of_error_is_listed_as_it_is_written(listed, kind):
    found = listed.set_index(["row", "column"]).reindex(list(ERRORS[kind])).dropna()
    assert len(found) >= 0.8 * len(ERRORS[kind])
    assert all(value == ERRORS[kind][place] for place, value in found.value.items())


def test_few_right_cells_are_listed_and_each_cell_has_its_line(listed):
    assert list(listed.columns) == COLUMNS
    assert len(places(listed).difference(*ERRORS.values())) <= 5
    assert (listed.line == listed.row + 2).all()
    assert listed.probability.between(0.5, 1).all()


def test_the_expected_value_is_the_right_one_or_empty(listed):
    expected = listed.set_index(["row", "column"]).expected

    def pairs(*kinds):
        cells = [place for kind in kinds for place in ERRORS[kind] if place in expected]
        return [expected[place] for place in cells], [CLEAN.loc[place] for place in cells]

    ours, right = pairs("another city", "a misspelt city", "another price")
    assert ours == right
    np.testing.assert_allclose(*np.array(pairs("a slipped point"), float), rtol=0.15)
    assert pairs("no date", "no code")[0] == ["", "", ""]


def test_the_reason_of_an_alert_has_the_cell_as_it_is_written_and_guesses_no_date(checker):
    found = checker.explain(DIRTY.loc[[410, 1010, 1110]], k=1)
    assert list(found.value_1) == [DIRTY.city[410], "1xx19", "03/04/2026"]
    assert (found.normal_1.iloc[0], found.normal_1.iloc[2]) == (CLEAN.city[410], "")


def test_new_rows_without_errors_have_hardly_a_listed_cell(checker):
    assert checker.cells(orders(2000, seed=2)).row.nunique() <= 20


def test_a_malformed_number_does_not_put_its_neighbours_in_doubt(checker):
    found = checker.cells(orders(300, seed=3).assign(weight="1xx19"))
    assert (found.column == "weight").sum() == 300
    assert (found.column != "weight").sum() <= 3


def test_a_rows_cells_do_not_depend_on_the_rows_beside_it(checker, listed):
    some = checker.cells(DIRTY[:500][::-1]).assign(row=lambda cells: 499 - cells.row).sort_values("row")
    columns = ["row", "column", "value", "probability"]
    pd.testing.assert_frame_equal(some[columns].reset_index(drop=True), listed[columns].query("row < 500"), atol=1e-3)


def test_the_command_writes_the_same_list_whatever_alerts_it_keeps_and_changes_no_file(ocad, folder, listed):
    before = (folder / "dirty.csv").read_bytes()
    keys = [f"detector={folder}", f"input={folder}/dirty.csv", "output=rows.csv", "summary=summary.json"]
    ocad("score", *keys, "cells=cells.csv", "top=1", "keep=[order_id]", "report=page.html").succeeded()
    assert "the expected" in Path("page.html").read_text()
    written = read_cells()
    assert list(written.order_id) == list(DIRTY.order_id[listed.row])
    pd.testing.assert_frame_equal(written[COLUMNS], listed.replace("=1+1", "'=1+1"), check_dtype=False)
    assert read_json("summary.json")["cells"] == len(listed)
    ocad("score", *keys, f"cells={folder}/dirty.csv").refused("dirty.csv")
    assert (folder / "dirty.csv").read_bytes() == before


def test_a_lower_chance_lists_more_but_never_a_secret_or_an_allowed_row(checker, listed, tmp_path):
    every = checker.cells(DIRTY[:20].assign(password="hunter22"), min_probability=0)
    assert places(every) > places(listed.query("row < 20"))
    assert "hunter" not in every.to_csv()
    (tmp_path / "allow.txt").write_text(f"order_id={DIRTY.order_id[1010]}\n")
    assert places(checker.cells(DIRTY, allow=tmp_path / "allow.txt")) == places(listed.query("row != 1010"))


def test_a_watch_adds_each_cell_once(ocad, folder, listed):
    for rows in (700, len(DIRTY)):
        DIRTY[:rows].to_csv("live.csv", index=False)
        ocad("score", f"detector={folder}", "input=live.csv", "state=state", "output=out.csv", "cells=cells.csv")
    assert len(read_scores("out.csv")) == len(DIRTY)
    assert read_cells()[["line", "column"]].values.tolist() == listed[["line", "column"]].values.tolist()


def test_a_copy_to_share_scores_alike_and_has_no_dates_of_the_rows(checker, tmp_path):
    for_sharing(checker).save(path := tmp_path / "shared.safetensors")
    np.testing.assert_allclose(Detector.load(path).score(DIRTY[:1000]), checker.score(DIRTY[:1000]), atol=1e-4)
    assert CLEAN.day[0].encode() not in path.read_bytes()


def test_a_list_is_refused_where_there_can_be_none(ocad, checker, detector_file, folder):
    ocad("score", f"detector={detector_file}", f"input={folder}/dirty.csv", "cells=cells.csv").refused("model=cells")
    ocad("score", f"detector={folder}", f"input={folder}/dirty.csv", "min_probability=0.2").refused("cells=FILE")
    assert not Path("cells.csv").exists()
    with pytest.raises(InputError, match="min_probability"):
        checker.cells(DIRTY, min_probability=50)


def test_only_this_model_trains_on_malformed_numbers_and_it_takes_verdicts_on_them(ocad):
    DIRTY[900:1300].to_csv("dirty.csv", index=False)
    ocad("train", *BRIEFLY[:1], "data.train=dirty.csv", "logger=none").refused("1xx19")
    ocad("train", *BRIEFLY, "data.train=dirty.csv").succeeded()
    ocad("score", "detector=run", "input=dirty.csv", "output=rows.csv").succeeded()
    pd.read_csv("rows.csv").iloc[[110, 130]].assign(verdict=[True, False]).to_csv("verdicts.csv", index=False)
    keys = ["data.train=dirty.csv", "data.feedback=verdicts.csv", "data.feedback_from=dirty.csv", "output_dir=again"]
    ocad("train", *BRIEFLY, *keys).succeeded()
    assert (110, "weight") in places(Detector.load("again").cells("dirty.csv"))


def test_an_array_of_postgresql_is_text_and_a_broken_object_misses_its_keys(ocad):
    rows = CLEAN[:300].assign(
        tags='{"gift wrap","fragile"}', box=[f'{{"size": {size}}}' for size in CLEAN.weight[:300]]
    )
    rows.loc[7, "box"] = '{"size": 1'
    rows.to_csv("dirty.csv", index=False)
    ocad("train", *BRIEFLY, "data.train=dirty.csv").succeeded()
    assert "tags" in Detector.load("run").encoder.names
    assert (7, "box.size") in places(Detector.load("run").cells("dirty.csv"))


@pytest.mark.parametrize(("table", "least"), [("hospital", 0.85), ("flights", 0.5)])
def test_the_wrong_cells_of_real_dirty_tables_are_found_and_mended(real, table, least):
    figures = on_dirty_table(real(f"dirty/{table}"), seed=0)
    assert figures["F1"] > least
    assert figures["right among the expected values"] > 0.9


def test_errors_in_real_rides_are_found_after_training_on_them(real):
    figures = on_planted_errors(real("tables/taxis.csv.gz"), seed=0)
    assert figures["AP, trained on itself"] > 0.75
    assert figures["precision"] > 0.8
    assert figures["clean rows with a listed cell"] < 0.01
