"""A whole table through a stage, with its labels, and the context that its normal rows teach."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from ocad.data.habits import SUSPECT, with_habits
from ocad.data.labelled import NORMAL, Labelled
from ocad.data.splits import calibration_size
from ocad.errors import InputError, listing
from ocad.features.context import AGAINST_USUAL, GAP, Context
from ocad.features.habits import Habits
from ocad.features.memory import owners_of
from ocad.features.records import Records
from ocad.features.silence import SILENCE
from ocad.features.stage import Stage
from ocad.features.windows import Windows
from ocad.tables import Chunk, Role, Table
from ocad.tables.units import BOOLEAN

_LATE, _WILD = 4, 50  # deviations
_NO_HABITS = Habits((), (), (), (), ())


def _marked(records: Labelled, stage: Stage) -> Iterator[Chunk]:
    """The stage's rows with the fact `mark`: 0 if normal, and else the number of their kind of anomaly."""
    marks = np.zeros(len(records))
    for mark, kind in enumerate(records.anomaly_groups, 1):
        marks[records.is_in([kind])] = mark
    chunks = (replace(chunk, facts={"mark": pa.array(marks[chunk.lines - 1])}) for chunk in records.rows.chunks())
    for rows in stage(chunks):  # an empty window has no label
        yield rows.take(np.flatnonzero(rows.facts["mark"].is_valid())) if rows.facts["mark"].null_count else rows


def staged(records: Labelled, stage: Stage) -> Labelled:
    """A window is an anomaly if any of its records is, and of that one's kind."""
    if not stage.makes_features:
        return records
    table, chunks = records.rows.table, list(filter(len, _marked(records, stage)))
    if not stage.keys.count:
        table = replace(table, batches=[rows.batch for rows in chunks], sizes=list(map(len, chunks)), has_header=True)
        return Labelled(table.rows(), records.groups)
    rows = Table.of_chunks(chunks, f"the windows of {table.source}").rows()
    kinds = np.array([NORMAL, *records.anomaly_groups], object)
    highest = np.concatenate([chunk.facts["mark"] for chunk in chunks]).astype(int)
    return Labelled(rows, None if records.groups is None else kinds[highest])


def with_context(records: Labelled, inner: Records | Windows, held_out: float) -> Context:
    """Habits are learnt from the rows before those that calibrate, which must be as new to them as later ones."""
    chunks = [rows.take(np.flatnonzero(rows.facts["mark"].to_numpy() == 0)) for rows in _marked(records, inner)]
    count = sum(map(len, chunks))
    if not count:
        raise InputError(f"{records.rows.table.source} has no normal {inner.keys.noun} to train on.")
    count -= round(count * held_out)
    normal = Chunk.joined(chunks)
    context = with_habits(_without_habits(inner, normal), normal, max(count - calibration_size(count), 1))
    for name in set(context.roles).intersection(inner.layout):
        if context.roles[name] is Role.NUMBER and not inner.keys.count:
            raise InputError(f"Column {name} has the name of a feature that data.time makes. Rename it.")
    return context


def without_suspects(rows: Labelled, stage: Stage) -> tuple[Labelled, list[str]]:
    """Normal rows that the context shows to be far from normal would set the threshold, and hide all like them."""
    if not isinstance(stage, Context):
        return rows, []
    whole, remarks = rows.rows.whole(), []
    attacks, accidents = (find(whole, stage) & ~rows.is_anomaly for find in (_slow_attacks, _accidents))
    if attacks.any():
        entity = stage.keys.entity
        names = Counter(owners_of(whole.without_secrets(entity), entity).filter(attacks).to_pylist())
        named = listing((name.replace("\0", " ") for name, _ in names.most_common()), most=5)
        remarks.append(
            f"Left out {attacks.sum():,} windows in which {named} reach far more values or call far more steadily than "
            "the others. Such ones will get alerts."
        )
    if accidents.any():
        remarks.append(f"Left out {accidents.sum():,} {stage.keys.noun} around a rare outage or a wild value.")
    return rows[~attacks & ~accidents], remarks


def _slow_attacks(windows: Chunk, stage: Context) -> np.ndarray:
    is_suspect = np.zeros(len(windows), bool)
    for name, peak, deviation in zip(
        stage.slow_counts, stage.habits.peaks[-1], stage.habits.peak_deviations, strict=True
    ):
        is_suspect |= np.log1p(windows.numbers(name)) > peak + SUSPECT * deviation
    return is_suspect


def _accidents(rows: Chunk, stage: Context) -> np.ndarray:
    """What keeps coming, as each night's pause does, is normal."""
    limits = {name + AGAINST_USUAL: _WILD for name in stage.levels} | {
        f"step of {name}": _WILD for name in stage.watched
    }
    limits |= {GAP + AGAINST_USUAL: _LATE} if GAP in stage.counts else {}
    is_accident = np.zeros(len(rows), bool)
    for name, limit in limits.items():
        is_beyond = np.abs(rows.numbers(name)) > limit
        is_accident |= is_beyond & (is_beyond.sum() <= max(2, len(rows) // 1000))
    return is_accident


def _without_habits(inner: Records | Windows, rows: Chunk) -> Context:
    if isinstance(inner, Records):
        levels = watched = tuple(name for name, unit in inner.units.items() if unit != BOOLEAN)
        return Context(inner, levels, (GAP,), watched, _NO_HABITS)
    of_levels = [summary.measures for summary in inner.summaries if summary.kind == "level"]
    levels, watched = tuple(name for names in of_levels for name in names), tuple(names[0] for names in of_levels)
    others = (SILENCE, *inner.slow_counts)
    features = [name for name, role in rows.declared.items() if role.is_feature and name not in others]
    return Context(inner, levels, tuple(filter(inner.is_count, features)), watched, _NO_HABITS)
