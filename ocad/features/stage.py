"""A stage stands between a file's records and the rows that a detector scores."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import pyarrow as pa

from ocad.tables import Chunk, Role
from ocad.threads import PAUSE, Pause, without_pauses

ALLOWED = "allowed"
"""The fact that marks the records which windows are to leave out."""
LATE, EARLY = "late", "early"
"""The facts that mark the rows of live input whose windows had closed before, and those from the log's future."""
PLACES = pa.list_(pa.struct({"source": pa.string(), "first": pa.int64(), "last": pa.int64()}))
"""The type of the fact `places`: the files that hold a row's records, each with the first and last of their lines."""


class Told(NamedTuple):
    """The names of the facts with which a reason tells of a feature. A stage gives those that it has."""

    reason: str
    value: str
    usual: str
    """These stand in for the feature's name, its value and its normal one, in the records' own terms."""
    example: str
    """The text that the value is about, or that a count is mostly of."""
    low: str
    high: str
    """The band in which the value is normal."""


TOLD = tuple(f"{part} of " for part in Told._fields)


DESCRIBED = "described "
"""It starts the names of the facts with which a window describes its records."""


def told(feature: str) -> Told:
    return Told(*(prefix + feature for prefix in TOLD))


@dataclass(frozen=True)
class Tail:
    """How a feature's extremes are measured."""

    least_deviation: float
    """On the feature's scale. One that hardly varies in training would otherwise make much of very little."""
    has_low_side: bool = False
    """Whether a low value is odd too."""
    news: float = 1.0
    """How much a new value of it counts toward an alert's urgency."""
    is_settled: bool = False
    """Whether its centre is 0 and its deviation that least one, whatever the training rows show."""


@dataclass(frozen=True)
class Keys:
    """What one of a stage's rows stands for."""

    count: str | None = None
    """The column with the number of its records, if a row sums several up."""
    entity: tuple[str, ...] = ()
    """The columns that say whose they are."""
    length: int | None = None
    """The microseconds that they span."""
    is_timed: bool = False
    """Whether it has the fact `start`."""

    @property
    def noun(self) -> str:
        return "windows" if self.count else "rows"


class Arrivals(NamedTuple):
    """Of the records of a live stream."""

    late: int = 0
    """They came after their window had closed."""
    waiting: int = 0
    """Their windows are still open."""
    first_open: int | None = None
    """The number of the first of those windows."""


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
    `start` gives. That is made of dataclasses, which a watch stores between two calls under their fields' names.
    """

    @property
    def keys(self) -> Keys:
        return Keys()

    @property
    def roles(self) -> Mapping[str, Role]:
        """Of the columns that it adds to the records, or gives another role."""
        return {}

    @property
    def makes_features(self) -> bool:
        """Whether a table's features are other columns than its own."""
        return bool(self.keys.count or self.roles)

    @property
    def tails(self) -> Mapping[str, Tail]:
        """Of the features in which one extreme value makes a row odd."""
        return {}

    @property
    def slow_counts(self) -> list[str]:
        """What it adds up over hours and days."""
        return []

    def without_context(self) -> "Stage":
        """Its part whose rows do not depend on what training taught it about each entity."""
        return self

    def is_of_the_past(self, feature: str) -> bool:
        """Whether a feature depends on earlier rows, and so on where the input starts."""
        return False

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

    def arrivals(self, state: Any) -> Arrivals:
        return Arrivals()

    def describing(self) -> "Stage":
        """The same stage, whose rows also have the facts that a page needs. Those take time."""
        return self

    def measure_of(self, feature: str) -> str:
        """What a feature is worked out from, over time."""
        return feature

    def column_of(self, feature: str) -> str:
        """The records' column that a feature is about, or else the feature itself."""
        return feature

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
        yield from self.fed(state, records)
        yield from self.flush(state)

    def fed(self, state: Any, records: Iterable[Chunk | Pause]) -> Iterator[Chunk | Pause]:
        """The rows of one stretch of a stream, which may go on later."""
        for chunk in records:
            if chunk is PAUSE:
                yield from self.pause(state)
                yield PAUSE
            else:
                yield from self.push(state, chunk)
