"""What a state file keeps of a watch: a snapshot of its memory, and the steps since."""

from dataclasses import dataclass
from typing import Any

from ocad.features.stage import Stage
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
    """For how many microseconds the watch has run, over all its restarts."""


@dataclass(frozen=True)
class Snapshot:
    detector: str
    """A digest of it."""
    stage: Stage
    of_stage: Any
    progress: Progress
    notices: Notices
    counts: Counts
    silenced_records: int
    casebook: Casebook | None
    now: int
