"""What a column that a stage makes is about."""

from dataclasses import dataclass
from enum import Enum, auto

NORM_ORDER = 4
"""Of the norm that joins surprises, within a measure and over a row."""


class Kind(Enum):
    CELL = auto()
    """A record's own cell, which no stage has made."""
    MESSAGE = auto()
    """A message's kind, as text."""
    LEVEL = auto()
    """Where a measurement stands, such as a temperature or its mean in a window."""
    COUNT = auto()
    AMOUNT = auto()
    """How many records or values a window has, and how much of something that adds up, such as bytes."""
    SHARE = auto()
    """Of a window's records. One with few records has none."""
    STATISTIC = auto()
    """Any other number, such as a text's entropy. It is judged as it is."""
    SLOW_COUNT = auto()
    """A count over hours or a day."""
    SILENCE = auto()
    """How long an entity has had no record."""
    DEVIATION = auto()
    """How far a level or a count is from what was expected of its entity."""
    COURSE = auto()
    """How a level has moved over the last rows, if at all."""
    HOUR = auto()
    """How rare it is for the entity to have a row at this hour."""
    NOVELTY = auto()
    """How surprising a category or a kind of message is, by those that the entity has had."""


@dataclass(frozen=True)
class Tail:
    """Of a feature that is a surprise."""

    unit: float = 1.0
    """The value from which it is loud."""
    has_low_side: bool = False
    """Whether a negative one is odd too."""


@dataclass(frozen=True)
class Feature:
    name: str
    column: str
    """The records' column that it is about. If there is none, a name that it shares with features like it."""
    kind: Kind
    unit: str = ""
    """That of the column's numbers, if it keeps their scale."""
    measure: str = ""
    """For a deviation or a course, the feature that it is worked out from."""
    tail: Tail | None = None
    """It has one if a single extreme value of it makes a row odd."""

    @property
    def title(self) -> str:
        """What people are told of. For a deviation that is its measure, in the records' own units."""
        return self.measure if self.kind is Kind.DEVIATION else self.name

    @property
    def is_count(self) -> bool:
        """Whether it grows with what an entity does in a window, over orders of magnitude."""
        return self.kind in (Kind.COUNT, Kind.AMOUNT)

    @property
    def is_of_the_past(self) -> bool:
        """Whether it depends on earlier rows, and so on where the input starts."""
        return self.kind in (Kind.SLOW_COUNT, Kind.SILENCE, Kind.DEVIATION, Kind.COURSE, Kind.HOUR, Kind.NOVELTY)
