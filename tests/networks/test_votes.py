import numpy as np
import pytest
import torch

from ocad.networks.votes import ABSENT, UNKNOWN, Votes

ZIP, CITY, COUNTRY, NOISE = range(4)


@pytest.fixture(scope="module")
def codes():
    """300 zip codes fix 100 cities, except abroad, where the same codes stand for other cities."""
    generator = np.random.default_rng(0)
    zips, countries = generator.integers(1, 301, 6000), 1 + (generator.random(6000) < 0.03)
    cities = np.where(countries == 1, 1 + zips % 100, generator.integers(101, 121, 6000))
    return np.c_[zips, cities, countries, generator.integers(1, 50, 6000)]


@pytest.fixture(scope="module")
def votes(codes):
    return Votes.of(codes, numbers=0, places=np.arange(4))


def as_new(votes, rows):
    return votes(torch.tensor(rows), torch.full(rows.shape, ABSENT))


def test_a_column_with_hundreds_of_values_is_a_key_and_an_unrelated_one_has_none(votes):
    assert votes.keys[CITY, 0] == ZIP
    assert votes.strengths[CITY, 0] > 0.9
    assert not votes.strengths[NOISE].any()


def test_a_training_rows_ballot_counts_exactly_the_other_rows(codes, votes):
    rows = codes[codes[:, COUNTRY] == 1][:200]
    ballot = votes(torch.tensor(rows), torch.tensor(rows))
    share_key, share_value = (rows[:, None, column] == codes[None, :, column] for column in (ZIP, CITY))
    np.testing.assert_array_equal(ballot.voters[:, CITY, 0], share_key.sum(axis=1) - 1)
    np.testing.assert_array_equal(ballot.same[:, CITY, 0], (share_key & share_value).sum(axis=1) - 1)


def test_a_wrong_cell_is_outvoted_though_its_own_row_was_counted(codes):
    spoilt, row = codes.copy(), np.flatnonzero(codes[:, COUNTRY] == 1)[0]
    spoilt[row, CITY] = codes[row, CITY] % 100 + 1
    votes, cells = Votes.of(spoilt, numbers=0, places=np.arange(4)), torch.tensor(spoilt[[row]])
    ballot = votes(cells, cells)
    assert ballot.same[0, CITY, 0] == 0
    assert votes.are_contested(ballot)[0, CITY]
    assert votes.winners(ballot)[0, CITY] == codes[row, CITY]


def test_rows_for_which_a_rule_does_not_hold_are_not_outvoted(codes, votes):
    assert not votes.are_contested(as_new(votes, codes[codes[:, COUNTRY] == 2]))[:, CITY].any()


def test_nobody_votes_by_a_new_key(votes):
    ballot = as_new(votes, np.array([[UNKNOWN, 5, 1, 1]]))
    assert ballot.voters[0, CITY, 0] == 0
    assert votes.winners(ballot)[0, CITY] == UNKNOWN
