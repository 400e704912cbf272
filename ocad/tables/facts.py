"""What a stage knows of its rows beside their columns."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

PLACES = pa.list_(pa.struct({"source": pa.string(), "first": pa.int64(), "last": pa.int64()}))
"""The files that hold a row's records, each with the first and last of their lines."""
FIRST = pa.struct(
    {
        "column": pa.string(),
        "value": pa.string(),
        "is_new_to_all": pa.bool_(),
        "surprise": pa.float64(),
        "records": pa.int64(),
        "source": pa.string(),
        "line": pa.int64(),
        "time": pa.int64(),
    }
)
"""A value that its entity has not had in so many `records`, and where its own record is."""


@dataclass(frozen=True)
class Told:
    """A feature in the records' own terms, for a reason or a plot.

    Of a novelty, `value` is how often the entity has had that value, and `usual` in how many records.
    """

    value: pa.Array
    usual: pa.Array
    name: pa.Array | None = None
    """What it is called in each row, if that is not always its title."""
    low: pa.Array | None = None
    high: pa.Array | None = None
    """The band in which the value is normal."""


@dataclass(frozen=True)
class Facts:
    """Each array has an item for each row. A stage gives those that it knows."""

    time: pa.Array | None = None
    """In microseconds. A window's is its start."""
    gap: pa.Array | None = None
    """The seconds since the entity's last record."""
    is_missed: pa.Array | None = None
    """Whether the row stands for a record that is overdue. It has the line of the record that shows this."""
    novelty: pa.Array | None = None
    """How many deviations its levels lie from all that its entity has had."""
    is_held: pa.Array | None = None
    """Whether a column of it is in an incident, and will fall silent by itself if that lasts."""
    window: pa.Array | None = None
    """Its number, counted from 1970."""
    places: pa.Array | None = None
    """Of the type `PLACES`."""
    late: pa.Array | None = None
    """1 for a window of live input that had closed before."""
    are_early: bool = False
    """Whether all these rows are from the future of a live log, and so have wrong times."""
    is_allowed: pa.Array | None = None
    """Of records: whether an allow rule covers them. Windows leave those out."""
    mark: pa.Array | None = None
    """A number that stands for a label. A window has the highest of its records'."""
    firsts: pa.Array | None = None
    """A list of `FIRST` for each row. Only a stage that is `listing` gives it."""
    before: Mapping[str, pa.Array] = field(default_factory=dict)
    """For each slow count, where it stood before the window."""
    told: Mapping[str, Told] = field(default_factory=dict)
    examples: Mapping[str, pa.Array] = field(default_factory=dict)
    """Both go by a feature's title. An example is the text that its value is about, or that a count is mostly of."""
    commonest: Mapping[str, pa.Array] = field(default_factory=dict)
    """For each column of text, a window's commonest `value`, the `count` of that, and how many are `distinct`."""
    sketches: Mapping[str, pa.Array] = field(default_factory=dict)
    """For the same columns, hashes from which the distinct values of several windows can be counted."""
    written: Mapping[str, pa.Array] = field(default_factory=dict)
    """The cells of a single record that is flagged, as its file has them, but for their secrets."""
    records: Mapping[str, pa.Array] = field(default_factory=dict)
    """A window's `first`, `middle` and `last` record, each with its `source`, `line`, `time` and `cells`."""

    @property
    def times(self) -> np.ndarray:
        """Of rows that have them."""
        assert self.time is not None
        return np.asarray(self.time)

    @property
    def windows(self) -> np.ndarray:
        assert self.window is not None
        return np.asarray(self.window)

    def are_missed(self, rows: int) -> np.ndarray:
        return np.zeros(rows, bool) if self.is_missed is None else self.is_missed.to_numpy(zero_copy_only=False)

    def are_left_out(self, rows: int) -> np.ndarray:
        """Which are labelled as anomalies, or allowed. They must not make their values known."""
        given = [np.asarray(each) != 0 for each in (self.mark, self.is_allowed) if each is not None]
        return np.asarray(np.any([np.zeros(rows, bool), *given], axis=0))

    def for_people(self) -> "Facts":
        """Only what reasons and pages show."""
        return Facts(
            told=self.told,
            examples=self.examples,
            commonest=self.commonest,
            sketches=self.sketches,
            records=self.records,
        )

    def map(self, function: Callable[[pa.Array], pa.Array]) -> "Facts":
        """With each array replaced by what the function makes of it."""
        return _combined([self], lambda arrays: function(arrays[0]))

    @staticmethod
    def joined(parts: Sequence["Facts"], sizes: Sequence[int]) -> "Facts":
        """Of parts with so many rows. What one of them lacks is null there, as in the row of an overdue record."""

        def concatenated(arrays: Sequence[pa.Array | None]) -> pa.Array:
            kind = next(each.type for each in arrays if each is not None)
            return pa.concat_arrays(
                [pa.nulls(size, kind) if each is None else each for each, size in zip(arrays, sizes, strict=True)]
            )

        return _combined(parts, concatenated)


def _combined(parts: Sequence[Any], combine: Callable[[Sequence[Any]], pa.Array]) -> Any:
    """One like the parts, each of whose arrays is made of those that they have in that place."""
    present = [part for part in parts if part is not None]
    first = present[0] if present else None
    if isinstance(first, pa.Array):
        return combine(parts)
    if isinstance(first, dict):
        names = dict.fromkeys(name for part in present for name in part)
        return {name: _combined([(part or {}).get(name) for part in parts], combine) for name in names}
    if isinstance(first, Facts | Told):
        return type(first)(**_combined([part and vars(part) for part in parts], combine))
    return first
