"""What a stage knows of its records' values, and the features and facts that it makes of that."""

import base64
import io
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ocad.features.feature import Feature, Kind
from ocad.features.history import Memory, hashes, mixed, owners_of
from ocad.features.kinds import MessageKinds
from ocad.tables import Chunk, Role, Rows
from ocad.tables.cells import are_gaps, meanings
from ocad.tables.facts import FIRST, Told
from ocad.tables.roles import is_of_the_caller, recur

MOST_STORED = 1 << 18
"""The counts that a detector keeps, the highest first."""
_OFTEN = 20  # times
_BLANK = np.zeros(4)
"""The counts of `counting.py`. The first is how often something has come."""


class Sightings(NamedTuple):
    """Of one column: an item for each value that a row has, in the order of the rows."""

    rows: np.ndarray
    codes: np.ndarray
    """Positions in `names`."""
    records: np.ndarray
    """How many of the row's have it."""
    names: pa.Array

    @classmethod
    def of_cells(cls, cells: pa.Array) -> Self:
        """Of rows that are single records."""
        coded = cells.dictionary_encode()
        names, codes = pc.utf8_trim_whitespace(coded.dictionary), coded.indices.fill_null(-1).to_numpy()
        rows = np.flatnonzero(np.r_[~are_gaps(names), False][codes])
        return cls(rows, codes[rows], np.ones(len(rows), np.int64), names)


class Novelties(NamedTuple):
    """For each of a column's sightings, by all that came before its row."""

    surprises: np.ndarray
    times: np.ndarray
    """How many of the entity's rows had the value."""
    records: np.ndarray
    """How many of the entity's records had any."""
    are_firsts: np.ndarray
    """An entity's very first value is none if most entities have it."""
    are_new_to_all: np.ndarray


@dataclass(frozen=True)
class Repertoire:
    """It knows entities and values by their hashes alone."""

    columns: tuple[str, ...] = ()
    packed: str = field(default="", repr=False)
    """What training counted, as a compressed `.npz` file in Base64."""
    is_fixed: bool = False
    """Whether a stream adds nothing to that."""

    @property
    def features(self) -> list[Feature]:
        return [Feature(f"novelty of {column}", column, Kind.NOVELTY) for column in self.columns]

    def start(self) -> Memory:
        """The counts of one stream."""
        if not self.packed:
            return Memory.empty(_BLANK)
        arrays = np.load(io.BytesIO(base64.b64decode(self.packed)), allow_pickle=False)
        return Memory(_BLANK, arrays["keys"], arrays["counts"], np.zeros(len(arrays["keys"]), np.int64))

    @cached_property
    def trained_counts(self) -> Memory:
        return self.start()

    def holding(self, counts: Memory) -> Self:
        if not self.columns:
            return self
        kept, file = np.sort(np.argsort(-counts.values[:, 0], kind="stable")[:MOST_STORED]), io.BytesIO()
        np.savez_compressed(file, keys=counts.keys[kept], counts=counts.values[kept])
        return replace(self, packed=base64.b64encode(file.getvalue()).decode())

    def learnt_from(self, normal: Rows, entity: Sequence[str], kinds: Mapping[str, MessageKinds]) -> Self:
        """For records without a time. They have no order, so each new one is judged by training alone."""
        counts = Memory.empty(_BLANK)
        for chunk in normal.chunks() if self.columns else ():
            self.judged(counts, owners_of(chunk, entity), self.sightings(chunk, kinds))
        return replace(self.holding(counts), is_fixed=True)

    def with_usual(self, owners: pa.Array, values: Sequence[pa.Array]) -> Self:
        """As if each owner had often had its value in each column. That adds nothing to its records."""
        counts, learning = self.start(), replace(self, is_fixed=False)
        sightings = [each._replace(records=np.zeros_like(each.records)) for each in map(Sightings.of_cells, values)]
        for _ in range(_OFTEN):
            learning.judged(counts, owners, sightings)
        return self.holding(counts)

    def values(self, records: Chunk, kinds: Mapping[str, MessageKinds]) -> list[pa.Array]:
        """For each column, its cells or their kinds."""
        return [kinds[name].of(records.text(name)) if name in kinds else records.text(name) for name in self.columns]

    def sightings(self, records: Chunk, kinds: Mapping[str, MessageKinds]) -> list[Sightings]:
        return list(map(Sightings.of_cells, self.values(records, kinds)))

    def judged(
        self, counts: Memory, owners: pa.Array, sightings: Sequence[Sightings], are_left_out: np.ndarray | bool = False
    ) -> list[Novelties]:
        """`owners` are the rows'. Rows that `are_left_out` are judged, and not learnt."""
        from ocad.features.repertoire.counting import KeyedValues, judge  # it brings a compiler with it

        entities, found = keys_of(owners), []
        are_learnt = np.full(len(owners), not self.is_fixed) & ~np.asarray(are_left_out)
        keys = [_keys(column, entities, seen) for column, seen in zip(self.columns, sightings, strict=True)]
        coded = pa.array(np.concatenate(keys).ravel()).dictionary_encode()
        order = np.argsort(coded.dictionary)
        distinct, positions = coded.dictionary.to_numpy()[order], np.argsort(order)[coded.indices.to_numpy()]
        gathered = counts.get(distinct)
        by_column = np.split(positions.reshape(-1, 4), np.cumsum(list(map(len, keys)))[:-1])
        for seen, own in zip(sightings, by_column, strict=True):
            found.append(Novelties(*(np.zeros(len(own), kind) for kind in (float, int, int, bool, bool))))
            judge(KeyedValues(own, seen.rows, seen.records, are_learnt[seen.rows]), gathered, found[-1])
        if are_learnt.any():
            counts.put(distinct, gathered)
        return found

    def with_novelties(
        self, rows: Chunk, sightings: Sequence[Sightings], found: Sequence[Novelties], wanted: Container[str]
    ) -> Chunk:
        """Each row gets the `wanted` features, from its most surprising value in each column, and facts for reasons."""
        columns, told, examples = {}, dict(rows.facts.told), dict(rows.facts.examples)
        for feature, seen, novelties in zip(self.features, sightings, found, strict=True):
            if feature.name not in wanted:
                continue
            highest, worst = np.zeros(len(rows)), np.full(len(rows), -1)
            np.maximum.at(highest, seen.rows, novelties.surprises)
            are_highest = np.flatnonzero(novelties.surprises == highest[seen.rows])
            worst[seen.rows[are_highest]] = are_highest
            chosen = pa.array(worst, mask=worst < 0)
            columns[feature.name] = highest.round(6)
            told[feature.name] = Told(pa.array(novelties.times).take(chosen), pa.array(novelties.records).take(chosen))
            examples[feature.name] = seen.names.take(pa.array(seen.codes).take(chosen))
        return rows.with_columns(columns).with_facts(told=told, examples=examples)

    def firsts(
        self, count: int, sightings: Sequence[Sightings], found: Sequence[Novelties], places: Iterable[pa.Table]
    ) -> pa.Array:
        """The fact of that name, for `count` rows. `places` has each column's firsts' `source`, `line` and `time`."""
        parts = []
        for column, seen, novelties, where in zip(self.columns, sightings, found, places, strict=True):
            firsts = np.flatnonzero(novelties.are_firsts)
            cells = {
                "row": seen.rows[firsts],
                "column": pa.repeat(column, len(firsts)),
                "value": seen.names.take(seen.codes[firsts]),
                "is_new_to_all": novelties.are_new_to_all[firsts],
                "surprise": novelties.surprises[firsts],
                "records": novelties.records[firsts],
            }
            parts.append(pa.table(cells | {name: where[name] for name in where.column_names}))
        table = pa.concat_tables(parts).sort_by("row")
        items = pa.StructArray.from_arrays([table[each.name].combine_chunks() for each in FIRST], fields=list(FIRST))
        return pa.ListArray.from_arrays(np.searchsorted(table["row"], np.arange(count + 1)).astype(np.int32), items)

    def firsts_of_records(self, records: Chunk, sightings: Sequence[Sightings], found: Sequence[Novelties]) -> pa.Array:
        times = pa.nulls(len(records), pa.int64()) if records.facts.time is None else records.facts.time
        places = pa.table({"source": pa.repeat(records.source, len(records)), "line": records.lines, "time": times})
        rows = (seen.rows[novelties.are_firsts] for seen, novelties in zip(sightings, found, strict=True))
        return self.firsts(len(records), sightings, found, map(places.take, rows))


def keys_of(names: pa.Array) -> np.ndarray:
    """The same for all spellings of a name."""
    coded = names.dictionary_encode()
    return np.asarray(hashes(meanings(coded.dictionary))[coded.indices.to_numpy()])


def _keys(column: str, entities: np.ndarray, seen: Sightings) -> np.ndarray:
    """As `KeyedValues` has them, but as hashes."""
    shared_group, of_entities = hashes(pa.array([column, f"{column}\0"]))[:, None]
    own_group, values = mixed(of_entities, entities[seen.rows]), keys_of(seen.names)[seen.codes]
    keys = mixed(own_group, values), own_group, mixed(shared_group, values), shared_group
    return np.stack(np.broadcast_arrays(*keys), axis=1)


def followed_columns(
    sample: Chunk, roles: Mapping[str, Role], entity: Sequence[str], kinds: Mapping[str, MessageKinds]
) -> tuple[str, ...]:
    """Those in which a first is news: categories, kinds, and the addresses and ports that entities keep to."""

    def is_followed(name: str, role: Role) -> bool:
        if role is Role.PORT and is_of_the_caller(name):  # which is drawn at random
            return False
        if role in (Role.ADDRESS, Role.PORT):
            seen = Sightings.of_cells(sample.text(name))
            return recur(_keys(name, keys_of(owners_of(sample, entity)), seen)[:, 0])
        return role is Role.CATEGORY or name in kinds

    return tuple(name for name, role in roles.items() if is_followed(name, role))
