"""The quick ways to an alert's reasons, against scoring the row again for each change."""

import numpy as np
import pandas as pd
import pytest
import torch

from ocad import AnomalyClassifier
from ocad.scoring.expected import expected

COLUMNS = 30


def related(count, seed):
    generator = np.random.default_rng(seed)
    mix = np.random.default_rng(0).normal(size=(5, COLUMNS))
    return generator.normal(size=(count, 5)) @ mix / 5**0.5 + 0.2 * generator.normal(size=(count, COLUMNS))


def with_wrong_cells(detector):
    """Of the flagged ones: their (columns, rows) values, which column is wrong in each, and what it should hold."""
    right, rows = related(1000, 2), np.arange(1000)
    wrong, columns = right.copy(), rows % COLUMNS
    wrong[rows, columns] = np.roll(right, 1, axis=0)[rows, columns]
    flagged = detector.predict(wrong) == 1
    assert flagged.sum() > 200
    return wrong[flagged].T, columns[flagged], right[rows, columns][flagged]


@pytest.fixture(scope="module")
def graded():
    return AnomalyClassifier("graded").fit(related(3000, 1)).detector_


def test_gradeds_pieces_name_a_wrong_column_as_often_as_mending_each_column_does(graded):
    values, planted, _ = with_wrong_cells(graded)
    blame = graded.blame(values)
    normal = graded.references[:, blame.references]
    mended = [graded.score_values(np.where(one[:, None], normal, values)) for one in np.eye(COLUMNS, dtype=bool)]
    by_mending, by_pieces = np.argmin(mended, axis=0), blame.shares.argmax(axis=1)
    assert (by_pieces == by_mending).mean() > 0.85
    assert (by_pieces == planted).mean() > max((by_mending == planted).mean() - 0.02, 0.85)


def test_a_column_that_holds_the_normal_rows_value_gets_no_blame(graded):
    values = graded.references[:, :50].copy()
    values[3] += 5
    blame = graded.blame(values)
    is_same = (graded.references[:, blame.references] == values).T
    assert is_same.any()
    assert not blame.shares[is_same].any()
    np.testing.assert_allclose(blame.shares.sum(axis=1), 1)


@pytest.fixture(scope="module")
def cells():
    return AnomalyClassifier("cells", trainer_params={"max_epochs": 2}).fit(related(3000, 1)).detector_


def test_the_forecasts_for_other_values_are_those_of_the_whole_changed_rows(cells):
    network, features = cells.scorer.network, cells.encoder.encode(related(300, 3).T).features
    rows, columns, tried = torch.arange(300), torch.arange(300) % COLUMNS, features[:7]
    changed = features[:, None].repeat(1, 7, 1)
    changed[rows, :, columns] = tried.T[columns]
    with torch.no_grad():
        whole = network.forecasts(network.read(changed.flatten(0, 1))[0])[0].unflatten(0, (300, 7))
        quick = network.forecasts_if(features, rows, columns, tried)
    torch.testing.assert_close(quick, whole[rows, :, columns], atol=1e-3, rtol=1e-3)


def test_an_expected_number_is_as_close_as_by_scoring_the_row_with_every_candidate(cells):
    values, planted, right = with_wrong_cells(cells)
    asked = cells, values, np.arange(len(planted)), planted, [""] * len(planted)
    quick, thorough = (expected(*asked, is_quick=is_quick).values for is_quick in (True, False))
    assert np.median(np.abs(quick - thorough)) < 0.1  # the columns' deviations are about 1
    assert np.abs(quick - right).mean() < min(1.1 * np.abs(thorough - right).mean(), 0.35)


def test_a_gap_is_never_the_expected_category():
    numbers = np.random.default_rng(0).normal(size=2000)
    rows = pd.DataFrame({"number": numbers, "sign": np.where(numbers > 0, "plus", "minus")})
    rows.loc[::10, "sign"] = None
    detector = AnomalyClassifier("cells", trainer_params={"max_epochs": 1}).fit(rows).detector_
    sign = detector.encoder.columns[1]
    values = np.array([[1.5], [sign.code("minus")]])
    found = expected(detector, values, np.array([0]), np.array([1]), ["minus"], is_quick=True)
    assert sign.text(found.values[0]) == "plus"


def test_beside_a_wild_value_a_column_that_hardly_differs_gets_hardly_any_blame(graded):
    values = graded.references[:, :100] + 0.002
    values[3] += 1000
    assert np.median(graded.blame(values).shares[:, 3]) > 0.9
