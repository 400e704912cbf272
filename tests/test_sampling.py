from functools import partial

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from ocad.encoding import Column, Encoder
from ocad.networks import Network
from ocad.sampling import boundary, continuous, corrupted, support


def encoder_of(kinds):
    """A number stands for a categorical column with that many categories."""
    columns = [
        Column(str(index), kind)
        if isinstance(kind, str)
        else Column(str(index), "categorical", categories=("c",) * kind)
        for index, kind in enumerate(kinds)
    ]
    return Encoder(tuple(columns), {})


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


encoders = st.lists(st.sampled_from(["numeric", "binary"]) | st.integers(1, 6), min_size=1, max_size=8).map(encoder_of)


@given(encoders, st.integers(0, 40), st.integers(0, 2**31))
def test_support_rows_are_valid_rows_and_follow_the_seed(encoder, count, seed):
    rows = support(encoder, count, seeded(seed))
    assert rows.shape == (count, encoder.width)
    assert ((rows >= 0) & (rows <= 1)).all()
    discrete = [encoder.columns[owner].kind != "numeric" for owner in encoder.owners]
    assert set(rows[:, discrete].flatten().tolist()) <= {0, 1}
    assert all((rows[:, block].sum(dim=1) == 1).all() for block in encoder.blocks.values())
    assert torch.equal(rows, support(encoder, count, seeded(seed)))


def test_support_is_uniform_in_each_kind_of_column():
    rows = support(encoder_of(["numeric", "binary", 5]), 20_000, seeded())
    assert stats.kstest(rows[:, 0], "uniform").pvalue > 0.001
    assert rows[:, 1:].mean(dim=0).tolist() == pytest.approx([0.5] + [0.2] * 5, abs=0.012)


def test_continuous_rows_fill_the_cube():
    rows = continuous(encoder_of(["binary", 3]), 5000, seeded())
    assert all(stats.kstest(column, "uniform").pvalue > 0.001 for column in rows.T)


@given(encoders, st.integers(1, 40), st.floats(0.01, 1))
def test_corrupted_and_moved_rows_are_valid_rows_and_follow_the_seed(encoder, count, share):
    given = {"normal": support(encoder, 9, seeded(1)), "share": share}
    for draw in (partial(corrupted, **given), partial(boundary, **given, network=FromTheOrigin(), steps=3)):
        rows = draw(encoder, count, seeded())
        assert torch.equal(rows, draw(encoder, count, seeded()))
        assert rows.shape == (count, encoder.width)
        assert ((rows >= 0) & (rows <= 1)).all()
        for block in encoder.blocks.values():
            assert rows[:, block].amax(dim=1).tolist() == rows[:, block].sum(dim=1).tolist() == [1] * count


def test_corruption_changes_its_share_of_the_columns_and_at_least_one():
    rows = corrupted(encoder_of(["numeric"] * 10), 20_000, seeded(), normal=torch.full((5, 10), 2.0), share=0.2)
    changed = (rows != 2).sum(dim=1)
    assert changed.min() == 1
    assert changed.double().mean() == pytest.approx(10 * 0.2 + 0.8**10, abs=0.03)


class FromTheOrigin(Network):
    def anomaly_score(self, features):
        return features.norm(dim=1)


def test_moved_rows_end_just_outside_the_boundary():
    normal = torch.nn.functional.normalize(torch.rand(100, 8, generator=seeded(1))) * 0.3  # all on the boundary
    rows = boundary(encoder_of(["numeric"] * 8), 1000, seeded(), normal=normal, network=FromTheOrigin(), steps=10)
    moved, others = rows.norm(dim=1).split(500)
    assert moved.tolist() == pytest.approx([0.302] * 500, abs=0.0021)
    assert others.min() > 0.5
