import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ocad.scoring.calibration import Calibration

scores = st.lists(st.integers(-5, 5).map(float), min_size=1, max_size=60).map(np.array)


def test_p_values_count_ties_as_at_least_as_high():
    calibration = Calibration(np.array([1.0, 2, 2, 3]), 0.4)
    assert calibration.p_values(np.array([0, 2, 2.5, 9])).tolist() == [1, 0.8, 0.4, 0.2]
    assert calibration.threshold == pytest.approx(2, abs=2e-4)  # ties are allowed some rounding
    assert "2 calibration rows tie" in calibration.caveats()[0]


@given(scores, scores, st.sampled_from([0.001, 0.05, 0.1, 0.29, 0.5, 0.999]))
def test_a_row_is_above_the_threshold_exactly_when_its_p_value_is_small_enough(held_out, new, fpr):
    calibration = Calibration(np.sort(held_out), fpr)
    new = np.r_[new, new + 0.5]
    assert (calibration.flags(new) == (calibration.p_values(new) <= max(fpr, 1 / (len(held_out) + 1)))).all()


def test_surprise_is_minus_the_log_p_value_and_goes_on_beyond_the_calibration_rows():
    calibration = Calibration(np.arange(101.0), 0.05)  # from the median to the top tenth is 40, and a factor of 5
    found = calibration.surprises(np.array([51.0, 130.0, 170.0, 1e9]))
    assert found.tolist() == pytest.approx([np.log(102 / 51), np.log(50), np.log(250), 20])
