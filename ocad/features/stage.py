"""A stage stands between a file's records and the rows that a detector scores."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import pyarrow as pa

from ocad.tables import Chunk
from ocad.threads import PAUSE, Pause, without_pauses

PLACES = pa.list_(pa.struct({"source": pa.string(), "first": pa.int64(), "last": pa.int64()}))
"""The type of the fact `places`: the files that hold a row's records, each with the first and last of their lines."""


def example_of(feature: str) -> str:
    """The name of the fact that says which value a count is mostly of."""
    return f"example of {feature}"


@dataclass(frozen=True)
class Keys:
    """What one of a stage's rows stands for."""

    count: str | None = None
    """The column with the number of its records, if a row sums several up."""
    entity: str | None = None
    """The column that says whose they are."""
    length: int | None = None
    """The microseconds that they span, from the fact `start` on."""

    @property
    def noun(self) -> str:
        return "windows" if self.count else "rows"


class Reader(Protocol):
    """Whatever reads a file's columns first: a stage that sums them up, or else the encoder."""

    @property
    def names(self) -> Sequence[str]:
        """The columns that it needs."""

    @property
    def layout(self) -> Sequence[str]:
        """All columns of the training table, which is how a file with no header is matched."""

    @property
    def units(self) -> Mapping[str, str]:
        """For each column that it reads as numbers, the unit that they may be written in."""

    def match(self, chunk: Chunk) -> dict[str, str]:
        """`{name in training: name in this file}`."""

    def plain_numbers(self, header: Chunk) -> list[str]:
        """The columns that a parser may turn straight into numbers, by their names in training."""


@dataclass(frozen=True)
class Stage:
    """The protocol of all stages, and itself the one for records that are rows already.

    A stage holds only settings, which the detector stores. All that it remembers of a stream is in the state that
    `start` gives. That is a value of its own, which can be pickled between two calls and used in another process.
    """

    @property
    def keys(self) -> Keys:
        return Keys()

    def start(self, wait: int | None = None) -> Any:
        """`wait` is how many microseconds a row of live input may wait for late records."""

    def push(self, state: Any, records: Chunk) -> Iterator[Chunk]:
        """The rows that these records complete."""
        yield records

    def pause(self, state: Any) -> Iterator[Chunk]:
        """The rows that have waited long enough, now that live input has been read as far as it is written."""
        return iter(())

    def flush(self, state: Any) -> Iterator[Chunk]:
        """The rows that are left when the input ends."""
        return iter(())

    def before_summing(self) -> "Stage":
        """Its part that gives a row for each record, which is what labels and rules are about."""
        return self

    def reader(self, encoder: Reader) -> Reader:
        return encoder

    def is_count(self, feature: str) -> bool:
        """Whether a feature grows with what an entity does, over orders of magnitude."""
        return False

    def __call__(self, records: Iterable[Chunk]) -> Iterator[Chunk]:
        return without_pauses(self.live(records))

    def live(self, records: Iterable[Chunk | Pause], wait: int | None = None) -> Iterator[Chunk | Pause]:
        state = self.start(wait)
        for chunk in records:
            if chunk is PAUSE:
                yield from self.pause(state)
                yield PAUSE
            else:
                yield from self.push(state, chunk)
        yield from self.flush(state)
