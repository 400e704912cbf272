"""A stage stands between a file's records and the rows that a detector scores."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NamedTuple, Protocol

import numpy as np

from ocad.features.feature import Feature, Kind
from ocad.features.kinds import MessageKinds
from ocad.features.repertoire import Repertoire
from ocad.tables import Chunk, Role
from ocad.threads import PAUSE, Pause, without_pauses

RECORDS = "records"
"""The column with the number of records that a row sums up."""


class RowKind(StrEnum):
    RECORD = "record"
    """One record, judged alone."""
    READING = "reading"
    """One record with a time, judged by those before it."""
    ENTITY = "entity"
    """All records of one entity."""
    WINDOW = "window"
    """An entity's records in one stretch of time."""


@dataclass(frozen=True)
class Grain:
    """What one of a stage's rows stands for."""

    kind: RowKind = RowKind.RECORD
    entity: tuple[str, ...] = ()
    """The columns that say whose it is."""
    length: int | None = None
    """The microseconds that a window spans."""

    @property
    def is_summary(self) -> bool:
        return self.kind in (RowKind.ENTITY, RowKind.WINDOW)

    @property
    def is_timed(self) -> bool:
        return self.kind in (RowKind.READING, RowKind.WINDOW)

    @property
    def noun(self) -> str:
        return "windows" if self.is_summary else "rows"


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
    """The base of all stages. By itself it hands records on as they are.

    A stage holds only settings, which the detector stores. All that it remembers of a stream is in the state that
    `start` gives. That is made of dataclasses, which a watch stores between two calls under their fields' names.
    """

    repertoire = Repertoire()
    """The values that its records had in training. A stage that keeps them makes this a field."""

    # What its rows are

    @property
    def grain(self) -> Grain:
        return Grain()

    @property
    def features(self) -> Mapping[str, Feature]:
        """Those that it makes of a table's columns, by name. Without any, the columns themselves are the features."""
        return {}

    def feature(self, name: str) -> Feature:
        return self.features.get(name) or Feature(name, name, Kind.CELL)

    @property
    def roles(self) -> Mapping[str, Role]:
        """Of the columns that it adds to the records, or gives another role."""
        return {}

    @property
    def kinds(self) -> Mapping[str, MessageKinds]:
        """Of the columns of text that have some."""
        return {}

    @property
    def adapts(self) -> bool:
        """Whether it learns from a stream. Then it has seen its training rows, and cannot judge those fairly."""
        return False

    def suspects(self, rows: Chunk) -> np.ndarray:
        """Which have a slow count far above those of other entities. Nothing is learnt from them."""
        return np.zeros(len(rows), bool)

    def unfit_to_calibrate(self, rows: Chunk) -> np.ndarray:
        """Which of its training rows must not set the threshold, such as those that go on with a long incident."""
        return np.zeros(len(rows), bool)

    # Its parts

    def reader(self, encoder: Reader) -> Reader:
        return encoder

    def before_summing(self) -> "Stage":
        """Its part that gives a row for each record, which is what labels and rules are about."""
        return self

    def without_context(self) -> "Stage":
        """Its part whose rows do not depend on what training taught it about each entity."""
        return self

    def describing(self) -> "Stage":
        """The same stage, whose rows also have the facts that a page needs. Those take time."""
        return self

    def listing(self) -> "Stage":
        """The same stage, whose rows also have the fact `firsts`. Records without a time need no stage for that."""
        return self

    def as_trained(self) -> "Stage":
        """The same stage, which learns nothing from a stream."""
        return self

    # One stream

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

    def fed(self, state: Any, records: Iterable[Chunk | Pause]) -> Iterator[Chunk | Pause]:
        """The rows of one stretch of a stream, which may go on later."""
        for chunk in records:
            if chunk is PAUSE:
                yield from self.pause(state)
                yield PAUSE
            else:
                yield from self.push(state, chunk)

    def __call__(self, records: Iterable[Chunk]) -> Iterator[Chunk]:
        """The rows of a whole stream."""
        state = self.start()
        yield from without_pauses(self.fed(state, records))
        yield from self.flush(state)
