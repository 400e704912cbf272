import numpy as np
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.estimator_checks import parametrize_with_checks

from ocad import AnomalyClassifier, InputError
from tests.making import flows

SMALL = {"model_params": {"width": 16}, "trainer_params": {"max_epochs": 1}}


@parametrize_with_checks([AnomalyClassifier(data_params={"epoch_steps": 2}, **SMALL)])
def test_scikit_learn_contract(estimator, check):
    check(estimator)


def test_a_frame_with_text_and_gaps_works_in_a_pipeline():
    rows = flows(400).mask(np.random.default_rng(0).random((400, 6)) < 0.02)
    before = rows.copy()
    pipeline = make_pipeline(FunctionTransformer(), AnomalyClassifier(**SMALL)).fit(rows)
    assert rows.equals(before)
    assert pipeline[-1].detector_.encoder.names == ["duration", "packets", "bytes", "secure", "service"]
    assert (pipeline.predict(flows(200, 1)) == 1).mean() > 0.85
    assert (pipeline.predict(flows(20, 1).assign(bytes=1e6)) == -1).all()


def test_a_matrix_column_that_counts_up_is_still_a_quantity():
    estimator = AnomalyClassifier("knn").fit(np.arange(100.0).reshape(50, 2))
    assert estimator.predict([[40, 41], [40, 900]]).tolist() == [1, -1]


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"model": "gradde"}, "Did you mean graded"), ({"fpr": 5}, "fpr=5"), ({"model_params": {"widht": 3}}, "widht")],
)
def test_a_bad_setting_is_named(settings, message):
    with pytest.raises(InputError, match=message):
        AnomalyClassifier(**settings).fit(flows(50))


def test_columns_that_are_left_out_are_named(caplog):
    AnomalyClassifier("knn").fit(flows(50))
    assert "Left out host (address)" in caplog.text


def test_durations_are_the_same_in_any_unit():
    rows = flows(100)[["packets"]].astype("timedelta64[s]")
    estimator = AnomalyClassifier("knn").fit(rows)
    np.testing.assert_array_equal(
        estimator.score_samples(rows.astype("timedelta64[ns]")), estimator.score_samples(rows)
    )


def test_generic_names_still_match_by_name():
    rows = flows(100)[["duration", "bytes"]].set_axis(["f1", "f2"], axis=1)
    with pytest.raises(InputError, match="lacks 1 of the 2 columns needed: f2"):
        AnomalyClassifier("knn").fit(rows).detector_.score(rows.set_axis(["hour", "f1"], axis=1))
