import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from ocad import Detector, InputError
from ocad.scoring.attribution import integrated_gradients
from tests.making import flows, pairs, train_detector

ROWS = flows(40, seed=1)


def test_columns_match_by_name_in_any_order_and_spelling(detector):
    changed = ROWS.iloc[:, ::-1].rename(columns=lambda name: f" {name.upper()}").assign(extra=1).drop(columns=" HOST")
    np.testing.assert_array_equal(detector.score(changed), detector.score(ROWS))


@pytest.mark.parametrize("first", [0, 1])
def test_a_matrix_matches_by_position_with_or_without_the_columns_left_out(detector, first):
    np.testing.assert_array_equal(detector.score(ROWS.to_numpy()[:, first:]), detector.score(ROWS))


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (ROWS.drop(columns=["bytes", "secure"]), "lacks 2 of the 5 columns needed: bytes, secure"),
        (np.zeros((3, 2)), "has 2 columns and no names"),
        (np.zeros(5), "Give a matrix"),
        (ROWS.assign(service=range(40)), "encoded as integers"),
        (ROWS.assign(bytes=[1] * 39 + ["many"]), "row 39, column bytes: 'many'"),
    ],
)
def test_rows_that_do_not_fit_are_named(detector, rows, message):
    with pytest.raises(InputError, match=message):
        detector.score(rows)


def test_no_rows_give_no_scores(detector):
    assert detector.predict(ROWS[:0]).shape == (0,)


def test_an_unseen_category_raises_the_score(detector):
    assert (detector.score(ROWS.assign(service="telnet")) > detector.score(ROWS.assign(service="web"))).all()


def test_the_guard_adds_the_log_distance_to_the_clipped_rows_score(detector):
    column = detector.encoder.columns[0]
    edge, beyond = (ROWS.assign(duration=column.high + ranges * (column.high - column.low)) for ranges in (0, 1.5))
    np.testing.assert_allclose(np.median(detector.score(beyond) - detector.score(edge)), np.log(2.5))


def test_integrated_gradients_sum_to_the_change_in_score(detector):
    start, end = torch.rand(2, 10, detector.encoder.width, generator=torch.Generator().manual_seed(0))
    change = detector.scorer.network.anomaly_score(end) - detector.scorer.network.anomaly_score(start)
    total = integrated_gradients(detector.scorer.network, start, end).sum(dim=1)
    np.testing.assert_allclose(total, change.detach(), atol=0.05 * float(change.detach().abs().max()))


@pytest.mark.parametrize("model", ["theory", "geometric", "graded"])
def test_inside_the_range_the_columns_of_a_broken_relation_get_the_blame(model):
    rows = pairs(2000)[["other", "leader", "follower"]]  # a tie between all columns would go to the first
    detector = train_detector(rows, model, epoch_steps=20)
    broken = pairs(100, seed=1, shift=0.5).clip(0.05, 0.95)[rows.columns]
    values = broken.to_numpy().T
    assert not detector.encoder.encode(values).outside.any()
    shares = detector.blame(values).shares
    np.testing.assert_allclose(shares.sum(axis=1), 1)
    assert shares[:, 1:].sum(axis=1).mean() > 0.9


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[: len(b) // 2], lambda b: b[:-1] + bytes([b[-1] ^ 1])])
def test_a_damaged_file_is_refused(detector_file, tmp_path, damage):
    (tmp_path / "bad").write_bytes(damage(detector_file.read_bytes()))
    with pytest.raises(InputError, match="bad is damaged or is not an ocad detector"):
        Detector.load(tmp_path / "bad")


@pytest.mark.parametrize(
    ("change", "message"), [({"format_version": "99"}, "newer format version 99"), ({"format": "pt"}, "not an ocad")]
)
def test_a_newer_or_foreign_file_is_refused(detector_file, tmp_path, change, message):
    with safe_open(detector_file, "pt") as file:
        save_file(load_file(detector_file), tmp_path / "other", file.metadata() | change)
    with pytest.raises(InputError, match=message):
        Detector.load(tmp_path / "other")


def test_a_large_table_is_scored_in_threads_as_it_is_in_parts_and_torch_keeps_its_threads(detector):
    rows, before = flows(9000, seed=2), torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        whole = detector.score(rows)
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(before)
    parts = [detector.score(rows[start : start + 1000]) for start in range(0, 9000, 1000)]
    np.testing.assert_allclose(whole, np.concatenate(parts), rtol=1e-5, atol=1e-6)
