"""What a state file keeps of a watch: a snapshot of its memory, and the steps since."""

from dataclasses import dataclass
from typing import Any

from ocad.features.context import Histories
from ocad.features.records import Order
from ocad.features.windows import OpenWindows
from ocad.packets.streams import Streams
from ocad.scoring.stream import Progress
from ocad.tables import Chunk
from ocad.triage.casebook import Casebook
from ocad.triage.tally import Counts
from ocad.triage.urgency import Notices


@dataclass(frozen=True)
class Step:
    records: list[Chunk]
    is_pause: bool
    """Whether windows may close after them."""
    now: int
    """The wall clock, in microseconds since 1970."""


@dataclass(frozen=True)
class Snapshot:
    detector: str
    """A digest of it."""
    stage: str
    """As JSON, like a detector file's."""
    of_stage: Histories[Any] | OpenWindows | Order | Streams | None
    progress: Progress
    notices: Notices
    counts: Counts
    silenced_records: int
    casebook: Casebook | None
    now: int
