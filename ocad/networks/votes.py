"""Columns that fix each other, as a zip code fixes its city: the rows that share one cell vote on another."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from ocad.networks.base import places_in

UNKNOWN, ABSENT = 0, -1
"""Beside the codes from 1 up: a value that does not recur, and a cell that has no vote."""
KEYS = 3  # for each column, at most
_SURE = 0.5
_WEAK, _STRONG, _EXACT = 0.25, 0.8, 0.9  # keys, by their strength. An exact one fails only where a cell is wrong
_FEWEST_ERRORS = 10
_CHANCE_AGREEMENT = 0.1  # of two rows, on an attribute
_EXEMPT_SHARE, _FEWEST_EXEMPT = 0.5, 5
_TRIED_KEYS, _TRIED_CELLS, _FEWEST_TRIED_ROWS = 64, 1 << 23, 1024


class Ballot(NamedTuple):
    """Each is (rows, columns, keys), and counts the other training rows that have this row's value of the key."""

    voters: Tensor
    """Those that have a value in this column."""
    same: Tensor
    """Those that have this row's."""
    rival: Tensor
    """The code of the commonest other value."""
    for_rival: Tensor


class Votes(nn.Module):
    """For each column its keys, which are the columns that predict it best, and how often each pair of values met.

    A *group* is the rows that share one value of one key. Group 0 is empty, and stands for no vote.

    Errors strike rows one by one. If most rows with some value of a third column go against the vote, as those of
    another country may, the rule does not hold for them, and they are *exempt*.
    """

    keys: Tensor
    strengths: Tensor
    """(columns, keys): Goodman and Kruskal's lambda, the share of wrong guesses that a key spares. 0 is no key."""
    first_groups: Tensor
    """(columns, keys): a key's code is added to this."""
    groups: Tensor
    """(groups, 5): the voters, and the code and the count of the commonest value and of the next."""
    pairs: Tensor
    """Ascending: a group times `span`, plus a code."""
    counts: Tensor
    are_attributes: Tensor
    """(columns,): whether most rows have a value there, and each value is that of few. So a gap misses something."""
    are_leading: Tensor
    """(columns,): where two fix each other, as a code and its name do, the first in the file is taken as the source."""
    exempting: Tensor
    """(columns,): the third column of each."""
    exempt: Tensor
    """Ascending: a column times `span`, plus a code of its third column."""

    def __init__(self, columns: int, keys: int, groups: int, pairs: int, exempt: int, span: int) -> None:
        super().__init__()
        self.sizes = {
            "columns": columns,
            "keys": keys,
            "groups": groups,
            "pairs": pairs,
            "exempt": exempt,
            "span": span,
        }
        self.span = span
        self.register_buffer("keys", torch.zeros(columns, keys, dtype=torch.long))
        self.register_buffer("strengths", torch.zeros(columns, keys))
        self.register_buffer("first_groups", torch.zeros(columns, keys, dtype=torch.long))
        self.register_buffer("groups", torch.zeros(groups, 5, dtype=torch.int32))
        self.register_buffer("pairs", torch.zeros(pairs, dtype=torch.long))
        self.register_buffer("counts", torch.zeros(pairs, dtype=torch.int32))
        self.register_buffer("are_attributes", torch.zeros(columns, dtype=torch.bool))
        self.register_buffer("are_leading", torch.zeros(columns, dtype=torch.bool))
        self.register_buffer("exempting", torch.zeros(columns, dtype=torch.long))
        self.register_buffer("exempt", torch.zeros(exempt, dtype=torch.long))

    @classmethod
    def of(cls, codes: np.ndarray, numbers: int, places: np.ndarray) -> Self:
        """From (rows, columns) of the training rows. The first columns are `numbers`. `places` are in the file."""
        span, chosen = max(int(codes.max()), 0) + 1, _choose(codes, numbers)
        shape = len(chosen), max(1, *(len(each.keys) for each in chosen))
        keys, strengths, first_groups = np.zeros(shape, int), np.zeros(shape), np.zeros(shape, int)
        tallies, groups = [_Tally(np.zeros((1, 5), int), np.array([ABSENT]), np.zeros(1, int))], 0
        for column, choice in enumerate(chosen):
            for place, (key, strength) in enumerate(choice.keys):
                keys[column, place], strengths[column, place], first_groups[column, place] = key, strength, groups
                tally = _tally(codes[:, column], codes[:, [key]], span)
                tallies.append(tally._replace(pairs=tally.pairs + (groups + 1) * span))
                groups += len(tally.groups)
        exempt = [ABSENT, *(column * span + code for column, each in enumerate(chosen) for code in each.exempt)]
        state = {
            name: np.concatenate(parts) for name, parts in zip(_Tally._fields, zip(*tallies, strict=True), strict=True)
        }
        state |= {"keys": keys, "strengths": strengths, "first_groups": first_groups}
        state |= {"exempting": np.array([each.exempting for each in chosen]), "exempt": np.array(exempt)}
        state["are_attributes"] = np.array([_is_attribute(column) for column in codes.T])
        best = keys[:, 0]
        state["are_leading"] = (strengths[:, 0] > 0) & (places[best] > places) & (strengths[best, 0] > _STRONG)
        votes = cls(*shape, groups + 1, len(state["pairs"]), len(exempt), span)
        votes.load_state_dict({name: torch.from_numpy(each) for name, each in state.items()})
        return votes

    def forward(self, codes: Tensor, own: Tensor) -> Ballot:
        """`own` has the codes with which each row has voted, and that vote is taken back."""
        keys, own_keys = (each[:, self.keys] for each in (codes, own))
        columns = torch.arange(codes.shape[1], device=codes.device)
        _, is_exempt = places_in(self.exempt, columns * self.span + codes[:, self.exempting].clamp_min(UNKNOWN))
        has_vote = (keys > UNKNOWN) & (self.strengths > 0) & ~(is_exempt & (codes != ABSENT))[:, :, None]
        group = torch.where(has_vote, self.first_groups + keys, 0)
        code, own_code = codes[:, :, None], torch.where(has_vote & (keys == own_keys), own[:, :, None], ABSENT)
        voters, first, for_first, second, for_second = self.groups[group].long().unbind(dim=3)
        places, has_met = places_in(self.pairs, group * self.span + code.clamp_min(UNKNOWN))
        same = torch.where(has_met, self.counts[places].long() - (own_code == code).long(), 0)
        rival, for_rival = torch.where(first == code, second, first), torch.where(first == code, for_second, for_first)
        for_rival = (for_rival - (rival == own_code).long()).clamp_min(0)
        return Ballot(voters - (own_code >= UNKNOWN).long(), same, rival, for_rival)

    def sureness(self, ballot: Ballot, votes: Tensor) -> Tensor:
        """How surely each key calls for a value that has these votes. One other row alone is not sure."""
        return self.strengths * votes / (ballot.voters + 1)

    def are_fixed(self, ballot: Ballot) -> Tensor:
        """The cells whose value the other rows are sure of."""
        return ((self.sureness(ballot, ballot.same) > _SURE) & (self.strengths > _STRONG)).any(dim=2)

    def by_key(self, each: Tensor) -> Tensor:
        """(rows, columns): the sum of these (rows, columns, keys) over all cells of which a cell is a key."""
        is_key = self.keys.flatten()[:, None] == torch.arange(len(self.keys), device=each.device)
        return each.flatten(1) @ is_key.to(each.dtype)

    def are_contested(self, ballot: Ballot) -> Tensor:
        """The cells that stand alone against an exact key, and the keys against which several do."""
        is_outvoted = (self.sureness(ballot, ballot.for_rival) > _SURE) & (ballot.same == 0) & (self.strengths > _EXACT)
        return is_outvoted.any(dim=2) | (self.by_key(is_outvoted.float()) > 1)

    def winners(self, ballot: Ballot) -> Tensor:
        """(rows, columns): the code that the other rows are sure of in place of the cell's own, or else `UNKNOWN`."""
        sureness = self.sureness(ballot, ballot.for_rival)
        together = (sureness[:, :, None] * (ballot.rival[:, :, None] == ballot.rival[:, :, :, None])).sum(dim=3)
        best = ballot.rival.gather(2, together.argmax(dim=2, keepdim=True)).squeeze(2)
        return torch.where(sureness.amax(dim=2) > _SURE, best, UNKNOWN)

    def are_missed(self, ballot: Ballot) -> Tensor:
        """The cells in which a gap would leave out what the other rows tell."""
        return self.are_attributes & (self.sureness(ballot, ballot.for_rival) > _SURE).any(dim=2)


class _Tally(NamedTuple):
    """As `Votes` holds it."""

    groups: np.ndarray
    pairs: np.ndarray
    counts: np.ndarray


class _Choice(NamedTuple):
    """Of one column."""

    keys: Sequence[tuple[int, float]] = ()
    """Each with its strength."""
    exempting: int = 0
    exempt: Sequence[int] = ()


def _is_attribute(codes: np.ndarray) -> bool:
    counts = np.bincount(codes[codes > UNKNOWN])
    return bool(2 * counts.sum() > len(codes) and counts @ counts < _CHANCE_AGREEMENT * counts.sum() ** 2)


def _choose(codes: np.ndarray, numbers: int) -> list[_Choice]:
    """The keys that spare the most wrong guesses. A sample decides, which is smaller in a wider table.

    A number takes only strong keys. One that is not quite fixed is better forecast.
    """
    sizes = codes.max(axis=0)
    varied = np.flatnonzero(sizes > 1)
    tried = varied[np.argsort(-sizes[varied], kind="stable")[:_TRIED_KEYS]]
    rows = max(_TRIED_CELLS // max(len(tried) * len(varied), 1), _FEWEST_TRIED_ROWS)
    sample = codes[np.random.default_rng(0).permutation(len(codes))[:rows]]
    chosen = [_Choice()] * len(sizes)
    for column in varied if len(varied) > 1 else ():
        others, least = tried[tried != column], _STRONG if column < numbers else _WEAK
        spared, errors = _errors_spared(sample[:, column], sample[:, others])
        strengths = spared / np.maximum(errors, _FEWEST_ERRORS)
        if best := [at for at in np.argsort(-spared, kind="stable") if strengths[at] >= least][:KEYS]:
            thirds = np.delete(others, best[0])
            third, exempt = _exemptions(sample[:, column], sample[:, [others[best[0]]]], sample[:, thirds])
            keys = [(int(others[at]), float(strengths[at])) for at in best]
            chosen[column] = _Choice(keys, int(thirds[third]) if exempt else 0, exempt)
    return chosen


def _errors_spared(codes: np.ndarray, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row is guessed from the others of its group. For each key: the errors spared, and those made without it."""
    commonest = np.bincount(codes[codes > UNKNOWN], minlength=2).argmax()
    voters, _, first, _, second = _tally(codes, keys, max(int(codes.max()), 0) + 1).groups.T
    right = first * (np.sign(first - 1 - second) + 1) / 2  # a tie is right half of the time
    blindly_right, owners = _rows_in_groups(keys[codes == commonest], _sizes(keys)), _owners(keys)
    spared, errors = (np.bincount(owners, (each - blindly_right) * (voters > 1)) for each in (right, voters))
    return spared, errors


def _exemptions(codes: np.ndarray, key: np.ndarray, thirds: np.ndarray) -> tuple[int, list[int]]:
    """The third column whose exempt codes explain the most dissent from this key, and those codes."""
    winners = np.r_[UNKNOWN, _tally(codes, key, max(int(codes.max()), 0) + 1).groups[:, 1]][key[:, 0].clip(min=0)]
    has_voted, sizes = (codes >= UNKNOWN) & (winners > UNKNOWN), _sizes(thirds)
    voters, dissenters = (_rows_in_groups(thirds[rows], sizes) for rows in (has_voted, has_voted & (codes != winners)))
    is_exempt, owners = (dissenters > _EXEMPT_SHARE * voters) & (dissenters >= _FEWEST_EXEMPT), _owners(thirds)
    if not is_exempt.any():
        return 0, []
    third = int(np.bincount(owners, dissenters * is_exempt).argmax())
    return third, (np.flatnonzero(is_exempt[owners == third]) + 1).tolist()


def _tally(codes: np.ndarray, keys: np.ndarray, span: int) -> _Tally:
    """Of one column's cells, in the groups of (rows, keys)."""
    sizes = _sizes(keys)
    groups = np.zeros((sizes.sum(), 5), int)
    groups[:, 0] = _rows_in_groups(keys[codes >= UNKNOWN], sizes)
    has_pair = (keys > UNKNOWN) & (codes[:, None] > UNKNOWN)
    pairs, counts = np.unique((_groups(keys, sizes) * span + codes[:, None])[has_pair], return_counts=True)
    order = np.lexsort((-counts, pairs // span))
    ranks = np.arange(len(order)) - np.searchsorted(pairs // span, pairs // span)
    for rank in (0, 1):
        these = order[ranks == rank]
        groups[pairs[these] // span, 1 + 2 * rank : 3 + 2 * rank] = np.c_[pairs[these] % span, counts[these]]
    return _Tally(groups, pairs, counts)


def _sizes(keys: np.ndarray) -> np.ndarray:
    return np.asarray(keys.max(axis=0, initial=1))


def _owners(keys: np.ndarray) -> np.ndarray:
    """The key of each group."""
    return np.repeat(np.arange(keys.shape[1]), _sizes(keys))


def _groups(keys: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """They are numbered from 0, one key after another."""
    return np.asarray(keys - 1 + np.cumsum(sizes) - sizes)


def _rows_in_groups(keys: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    return np.bincount(_groups(keys, sizes)[keys > UNKNOWN], minlength=sizes.sum())
