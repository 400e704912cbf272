from itertools import permutations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from ocad.evaluation.metrics import detection_metrics, ranking_metrics
from ocad.scoring.calibration import Calibration


@given(st.lists(st.tuples(st.sampled_from([-50, -49.9, 0, 0.9, 1.1, 40, 41, 1e30]) | st.floats(-9, 9), st.booleans())))
def test_ranking_metrics_equal_scikit_learns(pairs):
    scores, labels = map(np.array, zip(*[*pairs, (0.0, True), (1.0, False)], strict=True))
    precision, recall, _ = metrics.precision_recall_curve(labels, scores)
    expected = {
        "aupr": metrics.average_precision_score(labels, scores),
        "auroc": metrics.roc_auc_score(labels, scores),
        "aupr_trapezoid": metrics.auc(recall, precision),
    }
    found = ranking_metrics(scores, labels)
    assert {name: found[name] for name in expected} == pytest.approx(expected, abs=1e-6)


@given(st.lists(st.tuples(st.sampled_from([0, 1, 2, 3]), st.booleans()), max_size=4))
def test_f1_at_k_is_the_mean_over_all_ways_to_break_ties(pairs):
    scores, labels = map(np.array, zip(*[*pairs, (1, True), (1, False)], strict=True))
    tops = (sorted(order, key=lambda row: -scores[row])[: labels.sum()] for order in permutations(range(len(scores))))
    assert ranking_metrics(scores, labels)["f1_at_k"] == pytest.approx(np.mean([labels[top].mean() for top in tops]))


def test_the_trapezoid_flatters_a_constant_score():
    result = ranking_metrics(np.zeros(100), np.arange(100) < 20)
    assert (result["aupr"], result["aupr_trapezoid"]) == pytest.approx((0.2, 0.6))


def test_what_one_class_leaves_undefined_is_none():
    result = detection_metrics(
        np.array([0.0, 9]), np.array([False, True]), np.zeros(2, bool), Calibration(np.arange(5.0), 0.2)
    )
    assert [key for key, value in result.items() if value is None] == [
        "aupr",
        "auroc",
        "aupr_trapezoid",
        "f1_at_k",
        "recall",
        "precision",
        "f1",
    ]
    assert result["fpr"] == 0.5
