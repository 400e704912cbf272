"""Each piece of `graded`'s evidence, on rows so few that its value can be worked out on paper."""

from math import log, sqrt

import pytest
import torch

from ocad.encoding import Column, Encoder
from ocad.features.feature import Feature, Kind, Tail
from ocad.models import prototypes
from ocad.models.graded import PIECES
from ocad.networks.graded import Graded, pieces
from ocad.networks.graded.feedback import Known
from ocad.networks.graded.mixture import Mixture
from ocad.networks.graded.neighbours import Neighbourhood, Points
from ocad.networks.graded.network import emphasis
from ocad.networks.graded.pieces import EncodedFeature
from ocad.networks.views import by_range


def near(*offsets, positions=None):
    """Of one row."""
    positions = range(len(offsets)) if positions is None else positions
    return Neighbourhood(torch.tensor([offsets]), torch.tensor([positions]), torch.tensor([False]))


def encoded(kind=Kind.CELL, tail=None, span=1.0):
    return EncodedFeature(Feature("x", "x", kind, tail=tail), 0.0, span)


def is_(value):
    return pytest.approx(value, abs=1e-4)


def test_new_values_add_up_the_good_turing_surprise_of_their_columns():
    rows = torch.tensor([[0, 0.0], [0, 0.2], [0, 0.4], [1, 0.4], [1, 0.6], [1, 0.8], [1, 1.0]])
    surprise = pieces.surprise(rows, numbers=2, blocks=[])
    is_known = torch.tensor([[True, True], [False, True], [True, False], [False, False]])
    a, b = log(8 / 1), log(8 / 6)  # of seven rows, none and five have a value of their own
    assert pieces.new_values(is_known, surprise).total.tolist() == is_([0, a, b, a + b])


def test_a_new_value_strays_by_how_few_values_near_it_stand_alone():
    values = torch.cat([torch.zeros(200), torch.ones(200), torch.arange(2.0, 302)])[None]
    rows = torch.stack([values[0], torch.arange(700.0)], dim=1)
    assert not pieces.local_surprise(values, rows[:, :1]).any()  # there the repeats are copies of whole rows
    surprise, places = pieces.local_surprise(values, rows), torch.tensor([[200, 200, 400, 700]])
    found = pieces.stray_values(torch.tensor([[True], [False], [False], [False]]), places, surprise)
    assert found.total.tolist() == is_([0, log(256.5 / 0.5) ** 2, log(256.5 / 128.5) ** 2, 0])


def test_a_column_of_many_categories_counts_for_less_and_makes_no_table_sparse():
    few, many = (
        Column("a", "categorical", categories=tuple("xyz")),
        Column("b", "categorical", categories=tuple("abcdefghijkl")),
    )
    encoder = Encoder((few, many), {})
    rows = torch.cat([torch.eye(3).repeat(4, 1), torch.eye(12)], dim=1)
    assert emphasis(rows, list(encoder.blocks.values())).tolist() == is_([1] * 3 + [0.5] * 12)
    assert prototypes.sparsity(rows, encoder) == is_((1 / 3 + 1 / 12) / 2)


def test_gaps_take_the_closest_neighbour_in_each_feature():
    assert pieces.gaps(near([0.1, -0.7], [-0.5, 0.3])).total.item() == is_(log(2) + log(4))


def test_changes_take_the_two_nearest_neighbours():
    found = pieces.changes(near([0.1, 0.0], [-0.3, 0.1], [9.0, 9.0]))
    assert found.total.item() == is_((log(2) + log(4) + log(2)) / 2)


def test_disagreement_counts_a_feature_by_how_well_the_neighbours_agree_on_it():
    found = pieces.disagreement(near([0.3, 0.5, 0.1], [0.3, -0.5, 0.3]))
    assert found.total.item() == is_(log(1 + 0.09 / 0.01) + 0 + log(1 + 0.04 / 0.02))


def test_residual_is_what_the_neighbours_directions_leave():
    """They vary along the first feature, of which the ridge leaves 0.1 / 2.1, and not along the second."""
    found = pieces.residual(near([1.1, 0.5], [3.1, 0.5]), radii=torch.tensor([1.0, 3.0]))
    assert found.item() == is_(log(sqrt(0.1**2 + 0.5**2) + 0.02))


def test_ratio_compares_the_rows_distances_with_its_neighbours_own():
    found = pieces.ratio(near([3.0, 4.0], [0.0, 7.0], positions=[0, 2]), radii=torch.tensor([1.0, 4.0, 1.0]))
    assert found.item() == is_(log((6 + 0.6) / (1 + 0.6)))


def test_isolation_is_about_the_neighbours_alone():
    assert pieces.isolation(near([9.0], [9.0], positions=[0, 2]), torch.tensor([1.0, 7.0, 2.0])).item() == is_(
        log(1.51)
    )


def test_mixture_is_students_density_around_each_centre():
    mixture = Mixture(width=1, rows=50)
    mixture.whitening, mixture.shift = torch.tensor([[1.0], [0.5]]), torch.tensor([0.0, -2.5])  # at 0, and at 5 +- 2
    mixture.log_heights = torch.tensor([0.5, 0.25]).log()
    assert mixture(torch.tensor([[5.0]])).item() == is_(-log(0.5 / (1 + 25 / 5) ** 3 + 0.25))


def test_a_mixture_of_one_is_fitted_to_the_mean_and_the_variance():
    mixture = Mixture(width=1, rows=4)
    mixture.fit(torch.tensor([[1.0], [1.0], [5.0], [5.0]]))
    variance = (16 + 0.1) / 5 + 0.001
    assert mixture(torch.tensor([[3.0]])).item() == pytest.approx(log(variance) / 2, abs=1e-3)


def test_a_mixtures_falls_are_those_of_scoring_again_with_one_feature_moved():
    rows, steps = torch.randn(2, 300, 4, generator=torch.Generator().manual_seed(0))
    mixture = Mixture(width=4, rows=300)
    mixture.fit(rows)
    again = torch.stack([mixture(rows) - mixture(rows + steps * one) for one in torch.eye(4)], dim=1)
    torch.testing.assert_close(mixture.falls(rows, steps), again, atol=1e-4, rtol=1e-4)


def test_remoteness_is_the_distance_to_a_fifteenth_of_the_crowd():
    crowd = Points(torch.tensor([[float(number), 1.0] for number in range(60)]))
    expected = log(sum(sqrt(along**2 + 2**2 + 0.01) for along in (1, 2, 3, 4)) / 4)
    assert pieces.remoteness(torch.tensor([[-1.0, 3.0]]), crowd).item() == is_(expected)


def test_activity_counts_only_counts_and_only_above_their_means():
    inputs = [encoded(Kind.COUNT, span=log(100))] * 3 + [encoded(Kind.LEVEL, span=99)]
    rows = torch.tensor([[0.0] * 4, [1.0] * 4])
    mean, scale = pieces.activity_scale(rows, inputs)
    found = pieces.activity(torch.tensor([[2.0, 2.5, -9.0, 9.0]]), mean, scale)
    assert found.total.item() == is_(5)  # 3 and 4 deviations


def test_extremes_counts_a_low_value_only_where_that_is_odd_and_ignores_features_without_a_tail():
    inputs = [encoded(tail=Tail(2, has_low_side=True)), encoded(tail=Tail(0.5)), encoded()]
    tails = pieces.tails(inputs)
    rows = torch.tensor([[-8.0, -9.0, 99.0], [0.0, 3.0, 0.0], [10.0, 2.5, 0.0]])
    assert pieces.extremes(rows, *tails, 8).total.tolist() == is_([4, 6, 5 * 2 ** (1 / 8)])


def test_likeness_is_the_root_of_the_chance_of_being_a_known_anomaly():
    known = Known(width=2, count=1)
    known.classify = torch.nn.Identity()
    assert known.likeness(torch.tensor([[log(0.64 / 0.36), 9.0]])).item() == is_(0.8)


def test_closeness_compares_the_nearest_normal_row_with_the_nearest_known_anomaly():
    known = Known(width=2, count=2)
    known.rows, known.emphasis = torch.tensor([[9.0, 0.0], [0.0, 1.0]]), torch.tensor([2.0, 0.5])
    found = known.closeness(torch.zeros(1, 2), near([3.0, 0.0], [0.0, 8.0]))
    assert found.item() == is_(log((4 + 0.05) / (0.5 + 0.05)))


def graded(weights, inputs=1, known=0, cleared=0):
    """With 40 prototypes."""
    return Graded(inputs, 40, known, cleared, 8, 2, 0.0, {"numbers": inputs, "categories": [], "gaps": []}, weights, 8)


def given(weights):
    """A network that takes a row's features for its evidence."""
    network = graded(weights)
    network.evidence = lambda features: features
    return network


def test_the_network_adds_standardised_pieces_by_their_weights():
    network = given({"cells": 2.0, "gaps": 0.5})
    network.standardise(torch.tensor([[1.0, 10.0], [3.0, 30.0]]))
    assert network.anomaly_score(torch.tensor([[5.0, 0.0]])).item() == is_(2 * 3 + 0.5 * -2)


@pytest.mark.parametrize(("exempt", "expected"), [((), 2 * 3 * 0.25 + 3 / 5), (("cells", "new values"), 2 * 3 + 3)])
def test_a_piece_counts_by_what_it_has_shown_unless_its_weight_was_chosen(exempt, expected):
    network = given({"cells": 2.0, "new values": 1.0})
    network.standardise(torch.tensor([[1.0, 1.0], [3.0, 3.0]]), skill_kept=0.5, exempt=exempt)
    assert network.anomaly_score(torch.tensor([[5.0, 5.0]])).item() == is_(expected)


def test_known_anomalies_can_raise_a_score_and_never_lower_it():
    network = given({"cells": 1.0, "closeness": 3.0})
    network.spread, network.aid = torch.tensor([[0.0, 0.0], [1.0, 1.0]]), torch.tensor([0.5, 1.0])
    assert network.anomaly_score(torch.tensor([[4.0, 2.0], [4.0, -2.0]])).tolist() == is_([6, 4])


def test_the_network_gives_each_piece_its_name_and_its_view():
    torch.manual_seed(0)
    normal, rows = torch.rand(40, 3), 2 * torch.rand(5, 3)
    network = graded(dict.fromkeys(PIECES, 1.0), inputs=3, known=2)
    network.fit(normal, normal, torch.rand(2, 3), normal[:0], [encoded()] * 3)
    network.surprise, network.activity_scale = torch.tensor([1.0, 2.0, 4.0]), torch.tensor([[0.5] * 3, [2.0] * 3])
    network.tails = torch.tensor([[0.5] * 3, [2.0] * 3, [2.0] * 3])
    ranked, in_ranks, in_range = network.ranks(rows), Points(network.ranks(normal)), Points(by_range(normal))
    by_rank, by_size = in_ranks.around(ranked), in_range.around(by_range(rows))
    expected = {
        "cells": network.cells.anomaly_score(rows),
        "new values": torch.full((5,), 7.0),
        "stray values": torch.zeros(5),
        "gaps": pieces.gaps(by_rank).total,
        "changes": pieces.changes(by_rank).total,
        "disagreement": pieces.disagreement(by_rank).total,
        "residual": pieces.residual(by_size, in_range.radii(40)),
        "ratio": pieces.ratio(by_size, in_range.radii(40)),
        "isolation": pieces.isolation(by_rank, in_ranks.radii(40)),
        "mixture": network.mixture(ranked),
        "remoteness": pieces.remoteness(ranked, in_ranks),
        "activity": (2 * rows - 1).relu().norm(dim=1),
        "extremes": (2 * rows - 1).norm(8, dim=1),
        "likeness": network.known.likeness(ranked),
        "closeness": network.known.closeness(ranked, by_rank),
    }
    torch.testing.assert_close(dict(zip(PIECES, network.evidence(rows).T, strict=True)), expected)


def test_a_false_alert_and_the_rows_close_to_it_lose_its_excess():
    torch.manual_seed(0)
    normal, alert = torch.rand(40, 1), torch.tensor([[1.0]])
    network = graded({"activity": 1.0}, cleared=1)
    network.fit(normal, normal, normal[:0], alert, [encoded()])
    network.spread[0], network.activity_scale = 0, torch.tensor([[0.0], [1.0]])  # so a row's score is its value
    network.cleared.fit(alert, torch.tensor([[0.2]]))
    network.relieve(torch.tensor([[0.2]]), alert)
    rows = torch.tensor([[1.0], [0.9], [0.7], [0.5]])  # 0, 1/8, 3/8 and 5/8 of the way to the normal row
    assert network.anomaly_score(rows).tolist() == is_([1 - 0.8, 0.9 - 0.8, 0.7 - 0.4, 0.5])


def test_sorting_finds_the_same_neighbours_as_the_portable_way_ties_and_all():
    generator = torch.Generator().manual_seed(0)
    points, rows = (torch.randint(-2, 3, (count, 4), generator=generator).float() for count in (2000, 700))
    assert torch.equal(Points(points).nearest(rows, 17), Points(points.double()).nearest(rows.double(), 17))


def test_a_row_is_its_own_neighbour_only_if_it_equals_one_to_the_last_bit():
    generator = torch.Generator().manual_seed(0)
    points = torch.cat([torch.randn(500, 30, generator=generator), torch.eye(500)], dim=1)
    moved = points.clone()
    moved[:, 3] = torch.nextafter(moved[:, 3].abs() + 0.01, torch.tensor(9.0))
    points[:, 3] = points[:, 3].abs() + 0.01
    search = Points(points).float()
    assert search.around(points).is_own.all()
    assert not search.around(moved).is_own.any()
    assert not search.around(torch.cat([points[:, :30], torch.eye(500).roll(1, 0)], dim=1)).is_own.any()
