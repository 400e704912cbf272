"""Records that stay rows, with their time read, their text measured and their values held against their past."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, Self

import numpy as np
import pyarrow as pa

from ocad.errors import InputError
from ocad.features.feature import Feature, Kind
from ocad.features.history import Memory, Past, Sequences, hashes, owners_of
from ocad.features.kinds import MessageKinds
from ocad.features.packets import PacketHeaders
from ocad.features.quantities import is_flag
from ocad.features.repertoire import Repertoire, Sightings, followed_columns
from ocad.features.stage import Grain, Reader, RowKind, Stage
from ocad.features.texts import Text
from ocad.features.times.calendar import Timekeeper
from ocad.features.times.clock import BETWEEN_FILES, SECOND, Clock, time_text
from ocad.tables import Chunk, Role, Rows
from ocad.tables.names import match_columns
from ocad.tables.roles import MANY_CATEGORIES, SAMPLE_ROWS
from ocad.tables.units import BOOLEAN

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
    seen: Memory | None = None
    """The counts of the repertoire."""


@dataclass(frozen=True)
class Records(Stage):
    """Its rows keep all their columns and their order. With a clock they have the facts `time` and `gap`."""

    columns: tuple[str, ...]
    """The numbers and categories."""
    units: Mapping[str, str]
    texts: tuple[Text, ...]
    layout: tuple[str, ...]
    entity: tuple[str, ...] = ()
    clock: Clock | None = None
    repertoire: Repertoire = Stage.repertoire
    lists_firsts: bool = False
    kind: Literal["records"] = "records"

    @classmethod
    def fit(
        cls, normal: Rows, roles: Mapping[str, Role], entity: tuple[str, ...] = (), clock: Clock | None = None
    ) -> Self:
        """`roles` are those of the columns beside the entity and the time."""
        table, sample = normal.table, normal.spread(SAMPLE_ROWS).whole()
        columns = tuple(name for name, role in roles.items() if role.is_feature)
        units = {name: table.units.get(name, "") for name in columns if roles[name] is Role.NUMBER}
        units |= {name: BOOLEAN for name, unit in units.items() if not unit and is_flag(sample.numbers(name))}
        texts = tuple(Text.fit(normal, sample, name) for name, role in roles.items() if role is Role.TEXT)
        if not clock:
            texts = tuple(replace(text, is_message=_has_few_kinds(normal, text)) for text in texts)
        stage = cls(columns, units, texts, tuple(table.names), entity, clock)
        return replace(stage, repertoire=Repertoire(followed_columns(sample, roles, entity, stage.kinds)))

    @property
    def grain(self) -> Grain:
        return Grain(RowKind.READING if self.clock else RowKind.RECORD, self.entity)

    @cached_property
    def features(self) -> dict[str, Feature]:
        levels = [Feature(name, name, Kind.LEVEL, unit) for name, unit in self.units.items() if unit != BOOLEAN]
        of_texts = [feature for text in self.texts for feature in text.features]
        novelties = self.repertoire.features if self.clock else []
        return {feature.name: feature for feature in (*levels, *of_texts, *novelties)}

    @property
    def roles(self) -> dict[str, Role]:
        """With a time, a kind is judged by its novelty, which wears off. A new category stays unseen."""
        of_kinds = Role.CONTEXT if self.clock else Role.CATEGORY
        features = (feature for text in self.texts for feature in text.features)
        return {feature.name: of_kinds if feature.kind is Kind.MESSAGE else Role.NUMBER for feature in features}

    @property
    def kinds(self) -> dict[str, MessageKinds]:
        return {text.column: text.kinds for text in self.texts if text.kinds}

    def listing(self) -> Self:
        return replace(self, lists_firsts=True)

    def as_trained(self) -> Self:
        return replace(self, repertoire=replace(self.repertoire, is_fixed=True))

    def before_summing(self) -> Stage:
        return PacketHeaders()

    def reader(self, encoder: Reader) -> Reader:
        return self

    @property
    def names(self) -> list[str]:
        times = self.clock.columns if self.clock else []
        needed = {*self.columns, *self.entity, *times, *(text.column for text in self.texts), *self._followed}
        return [name for name in self.layout if name in needed]

    @property
    def _followed(self) -> tuple[str, ...]:
        """The columns whose novelty is a feature."""
        return self.repertoire.columns if self.clock else ()

    def match(self, chunk: Chunk) -> dict[str, str]:
        return match_columns(chunk, self.names, self.layout)

    def plain_numbers(self, header: Chunk) -> list[str]:
        return [name for name, unit in self.units.items() if not unit]

    def start(self, wait: int | None = None) -> Order:
        return Order(Timekeeper(self.clock) if self.clock else None, seen=self.repertoire.start())

    def push(self, state: Order, records: Chunk) -> Iterator[Chunk]:
        (records,) = self.before_summing()([records])
        found = self.match(records)
        others = {name: name for name in records.names if name not in found.values()}
        rows, written = replace(records.renamed(others | found), has_header=True).read_sound(self._checked)
        if not len(rows):
            return
        judged = (text for text in self.texts if text.is_message or self.clock)
        kinds = {text.column: text.kinds.of(rows.text(text.column)) for text in judged if text.kinds}
        rows = self._with_texts(rows, kinds)
        if state.timekeeper:
            owners = owners_of(rows, self.entity)
            times = state.timekeeper(rows, written, owners)
            if state.timekeeper.clock.knows_files:
                _pass_gap_between_files(state, rows.source, times, owners)
            covered = times - state.between_files
            steps = covered - Past(state.memories, owners).before("time", covered[:, None], 1).ravel()
            _count_steps(state, steps, rows.source)
            rows = rows.with_facts(time=pa.array(times), gap=pa.array(steps / SECOND))
            if self.repertoire.columns:
                rows = self._with_novelties(state, rows, owners, kinds)
        yield rows

    def _with_texts(self, rows: Chunk, kinds: Mapping[str, pa.DictionaryArray]) -> Chunk:
        columns, examples = {}, {}
        for text in self.texts:
            cells = rows.text(text.column)
            if text.is_message:
                columns[text.features[0].name] = kinds[text.column].dictionary_decode()
                continue
            for feature, values in zip(text.features, text.measures(cells), strict=True):
                columns[feature.name], examples[feature.name] = values, cells
        return rows.with_columns(columns).with_facts(examples=examples)

    def _with_novelties(self, state: Order, rows: Chunk, owners: pa.Array, kinds: Mapping[str, pa.Array]) -> Chunk:
        assert state.seen
        sightings = [Sightings.of_cells(kinds.get(name, rows.text(name))) for name in self.repertoire.columns]
        found = self.repertoire.judged(state.seen, owners, sightings, rows.facts.are_left_out(len(rows)))
        if self.lists_firsts:
            rows = rows.with_facts(firsts=self.repertoire.firsts_of_records(rows, sightings, found))
        return self.repertoire.with_novelties(rows, sightings, found, self.features)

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


def _has_few_kinds(normal: Rows, text: Text) -> bool:
    """Whether it is of messages whose kinds can each be a category."""
    if not (text.is_message and text.kinds):
        return False
    kinds: set[str] = set()
    for chunk in normal.chunks():
        kinds.update(text.kinds.of(chunk.text(text.column)).dictionary.to_pylist())
        if len(kinds) > MANY_CATEGORIES:
            return False
    return True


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
