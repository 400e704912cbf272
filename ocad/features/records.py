"""Records that stay rows, with their time read and their text measured."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa

from ocad.errors import InputError
from ocad.features.calendar import Timekeeper
from ocad.features.memory import Memory, Past, Sequences, hashes, owners_of
from ocad.features.packets import PacketHeaders
from ocad.features.silence import BETWEEN_FILES
from ocad.features.stage import Keys, Reader, Stage, told
from ocad.features.texts import Text
from ocad.features.times import SECOND, Clock, time_text
from ocad.tables import Chunk, Role
from ocad.tables.names import match_columns

_FEWEST_TO_JUDGE_ORDER = 10
_LONG_GAP = 8  # usual steps. A shorter one raises no alert anyway

log = logging.getLogger(__name__)


@dataclass
class Order:
    timekeeper: Timekeeper | None
    memories: dict[str, Memory] = field(default_factory=dict)
    forward: int = 0
    back: int = 0
    """How many records were later than their entity's last, and how many earlier."""
    source: str = ""
    latest: int | None = None
    between_files: int = 0
    """The time so far that no file has covered. It does not count as waiting for a record."""


@dataclass(frozen=True)
class Records(Stage):
    """Its rows keep all their columns and their order.

    With a clock they have the facts `start`, which is their time, and `gap`, the seconds since their entity's last.
    """

    features: tuple[str, ...]
    """The numbers and categories."""
    units: Mapping[str, str]
    texts: tuple[Text, ...]
    layout: tuple[str, ...]
    entity: tuple[str, ...] = ()
    clock: Clock | None = None

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        texts, clock = tuple(map(Text.from_json, stored["texts"])), stored["clock"] and Clock(**stored["clock"])
        return cls(
            tuple(stored["features"]), stored["units"], texts, tuple(stored["layout"]), tuple(stored["entity"]), clock
        )

    @property
    def keys(self) -> Keys:
        return Keys(entity=self.entity, is_timed=self.clock is not None)

    @property
    def roles(self) -> dict[str, Role]:
        return {name: Role.NUMBER for text in self.texts for name in text.names}

    def column_of(self, feature: str) -> str:
        return next((text.column for text in self.texts if feature in text.names), feature)

    def before_summing(self) -> Stage:
        return PacketHeaders()

    def reader(self, encoder: Reader) -> Reader:
        return self

    @property
    def names(self) -> list[str]:
        times = self.clock.columns if self.clock else []
        needed = {*self.features, *self.entity, *times, *(text.column for text in self.texts)}
        return [name for name in self.layout if name in needed]

    def match(self, chunk: Chunk) -> dict[str, str]:
        return match_columns(chunk, self.names, self.layout)

    def plain_numbers(self, header: Chunk) -> list[str]:
        return [name for name, unit in self.units.items() if not unit]

    def start(self, wait: int | None = None) -> Order:
        return Order(Timekeeper(self.clock) if self.clock else None)

    def push(self, state: Order, records: Chunk) -> Iterator[Chunk]:
        (records,) = self.before_summing()([records])
        found = self.match(records)
        others = {name: name for name in records.names if name not in found.values()}
        rows, written = replace(records.renamed(others | found), has_header=True).read_sound(self._checked)
        if not len(rows):
            return
        columns, facts = {}, {}
        for text in self.texts:
            cells = rows.text(text.column)
            for name, values in zip(text.names, text.measures(cells), strict=True):
                columns[name] = values
                facts[told(name).example] = cells
        if state.timekeeper:
            owners = owners_of(rows, self.entity)
            times = state.timekeeper(rows, written, owners)
            if state.timekeeper.clock.knows_files:
                _pass_gap_between_files(state, rows.source, times, owners)
            covered = times - state.between_files
            steps = covered - Past(state.memories, owners).before("time", covered[:, None], 1).ravel()
            _count_steps(state, steps, rows.source)
            facts |= {"start": pa.array(times), "gap": pa.array(steps / SECOND)}
        yield rows.with_columns(columns, facts)

    def flush(self, state: Order) -> Iterator[Chunk]:
        if state.back:
            log.warning(
                "%s record(s) are earlier than the one before them, and were judged in the order in which they came.",
                f"{state.back:,}",
            )
        return iter(())

    def _checked(self, records: Chunk) -> np.ndarray:
        """Their times. All numbers are read too, so that no damaged row gets into an entity's history."""
        if not self.clock:
            return np.empty(0)
        for name, unit in self.units.items():
            records.numbers(name, unit=unit)
        return self.clock.read(records)


def _pass_gap_between_files(state: Order, source: str, times: np.ndarray, owners: pa.Array) -> None:
    if source != state.source and state.latest is not None:
        steps = np.diff(times[Sequences(hashes(owners)).order])
        usual = round(np.median(steps[steps > 0])) if (steps > 0).any() else 0
        if usual and (gap := int(times.min()) - state.latest - usual) > _LONG_GAP * usual:
            if not state.between_files:
                log.warning(BETWEEN_FILES, time_text(np.array([state.latest]))[0])
            state.between_files += gap
    state.source, state.latest = source, max(int(times.max()), state.latest or 0)


def _count_steps(state: Order, steps: np.ndarray, source: str) -> None:
    state.forward += int((steps > 0).sum())
    state.back += int((steps < 0).sum())
    if state.back >= max(2 * state.forward, _FEWEST_TO_JUDGE_ORDER):
        raise InputError(
            f"{source} has its newest records first, and this detector judges each by those before it.\n"
            "Sort it by time, oldest first."
        )
