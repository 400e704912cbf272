import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import average_precision_score

from benchmarks.planted import Planted
from ocad import AnomalyClassifier
from ocad.encoding import Column, Encoder
from ocad.models import CellClassifier, GradedClassifier
from ocad.networks.cells import Categories
from ocad.sampling import with_wrong_cells
from ocad.training import fit


def rides(count, seed):
    """The zone is one of 150, and tells nothing. The tip is unknown for a fifth of the rides."""
    generator = np.random.default_rng(seed)
    distance, is_cash = generator.uniform(1, 20, count), generator.random(count) < 0.4
    fare = (3 + 2.5 * distance + generator.normal(0, 1, count)).round(1)
    return pd.DataFrame(
        {
            "zone": [f"z{code}" for code in generator.zipf(1.3, count) % 150],
            "distance": distance.round(2),
            "fare": fare,
            "payment": np.where(is_cash, "cash", "card"),
            "tip": np.where(generator.random(count) < 0.2, np.nan, np.where(is_cash, 0, fare / 5)).round(2),
            "total": (1.2 * fare + 2).round(1),
        }
    )


@pytest.fixture(scope="module")
def detector():
    return AnomalyClassifier("cells").fit(rides(3000, 0)).detector_


@pytest.mark.parametrize("column", ["distance", "fare", "total"])
def test_a_wrong_number_is_named_with_the_value_that_would_fit(detector, column):
    clean = rides(400, 1).query("distance > 11")
    found = detector.explain(clean.assign(**{column: clean[column] / 2}), k=1)
    assert (found.reason_1 == column).mean() > 0.95
    np.testing.assert_allclose(np.nanmedian(found.normal_1.astype(float) / clean[column].to_numpy()), 1, atol=0.03)
    assert (np.abs(found.normal_1.astype(float) / clean[column].to_numpy() - 1) < 0.15).mean() > 0.9


def test_a_category_that_does_not_fit_is_named_with_the_one_that_would(detector):
    found = detector.explain(rides(400, 1).query("tip > 0").assign(payment="cash"), k=2)
    assert found.anomaly.mean() > 0.9
    found = found[found.anomaly == 1]
    expected = found.normal_1.where(found.reason_1 == "payment", found.normal_2.where(found.reason_2 == "payment"))
    assert (expected == "card").mean() > 0.95


def test_gaps_and_rare_categories_raise_few_alerts_and_a_gap_is_never_blamed(detector):
    rows = rides(4000, 2)
    found, counts = detector.explain(rows, k=3), rows.zone.map(rows.zone.value_counts())
    assert found.anomaly[rows.tip.isna()].mean() < 0.1
    assert found.anomaly[counts < 10].mean() < 0.1
    assert not (found[rows.tip.isna()].filter(like="reason") == "tip").any(axis=None)


def test_known_anomalies_teach_it_what_no_wrong_cell_shows():
    def odd(count, seed):
        return rides(20 * count, seed).query("9 < distance < 11 and payment == 'cash'")[:count]

    brief = {"data_params": {"epoch_steps": 50}}
    blind, taught = (
        AnomalyClassifier("cells", **brief).fit(rides(1000, 0), anomalies=each) for each in (None, odd(40, 1))
    )
    assert blind.detector_.predict(odd(200, 2)).mean() < 0.2
    assert taught.detector_.predict(odd(200, 2)).mean() > 0.5


def test_exactly_the_cells_called_wrong_are_changed_and_gaps_are_left_alone():
    columns = Column("kind", "categorical", categories=("a", "b", "c")), Column("size", "numeric", has_gaps=True)
    encoder = Encoder((*columns, Column("flag", "binary")), {}, marks_gaps=True)
    generator = np.random.default_rng(0)
    values = np.stack([generator.integers(3, size=4000), generator.random(4000), generator.integers(2, size=4000)])
    values[1, :1000] = np.nan
    normal = encoder.encode(values).features  # size, flag, three for kind, and the mark of a gap
    torch.manual_seed(0)
    rows, is_wrong = with_wrong_cells(encoder, normal, normal)
    changed = rows != normal
    assert torch.equal(is_wrong, torch.stack([changed[:, 0], changed[:, 1], changed[:, 2:5].any(dim=1)], dim=1))
    assert not changed[:1000, 0].any()
    assert not changed[:, 5].any()
    assert set(rows[:, 1].tolist()) == {0, 1}
    assert (rows[:, 2:5].sum(dim=1) == 1).all()
    expected = torch.tensor([0.75 * 0.75, 1 / 2, 2 / 3]) / 6  # a sixth is tried, and some get the value that they had
    torch.testing.assert_close(is_wrong.float().mean(dim=0), expected, atol=0.015, rtol=0)


def test_rare_categories_share_one_term():
    categories = Categories([3, 2])
    one_hot = torch.cat([torch.eye(3)[[2] * 900 + [0] * 90 + [1] * 10], torch.eye(2)[[0] * 1000]], dim=1)
    categories.fit(one_hot)
    terms = categories(torch.tensor([[0.0, 0, 1, 1, 0], [0, 1, 0, 0, 1]]))
    assert terms.argmax(dim=2).tolist() == [[0, 0], [8, 8]]


@pytest.mark.parametrize(
    ("model", "least"),
    [(CellClassifier, {"another_value": 0.9, "factor": 0.7}), (GradedClassifier, {"another_value": 0.35})],
)
def test_errors_planted_in_real_taxi_rides_are_found(real, model, least):
    data = Planted({"train": str(real("tables/taxis.csv.gz"))}, list(least))
    scores = fit(model(), data).detector.score(data.test.rows.whole().batch)
    for kind, bound in least.items():
        rows = data.test.is_in([kind, "normal"])
        assert average_precision_score(data.test.is_anomaly[rows], scores[rows]) > bound


@pytest.mark.parametrize("model", ["cells", "graded"])
def test_negative_fares_are_flagged_though_zones_are_many(real, model):
    taxis = pd.read_csv(real("tables/taxis.csv.gz"))
    detector, some = AnomalyClassifier(model, fpr=0.01).fit(taxis).detector_, taxis.sample(200, random_state=0)
    assert detector.predict(some.assign(fare=-some.fare, total=-some.total)).mean() > 0.9
