"""`ocad-score`'s output with an analyst's verdicts."""

import json
import logging
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np
import pyarrow as pa

from ocad.data.base.prepared import TrainingSet
from ocad.data.table.lookup import Findings, Found, Missing, ScoredAgain, cells_of, silences
from ocad.encoding import Encoder
from ocad.encoding.cells import CellEncoder
from ocad.errors import InputError, quoted
from ocad.features.context import ContextStage
from ocad.features.history import owners_of
from ocad.features.packets import PacketFeatures
from ocad.features.records import Records
from ocad.features.stage import Grain, Stage
from ocad.features.windows import Windows
from ocad.scoring.output import files_in
from ocad.tables import Chunk, ReadOptions, Role, Table, read_chunks
from ocad.tables.names import match_names
from ocad.tables.options import Remembered
from ocad.tables.roles import SAMPLE_ROWS
from ocad.triage.page import rounds
from ocad.triage.verdicts import VERDICT, meanings

log = logging.getLogger(__name__)


class _Judged(NamedTuple):
    """One verdict on one row."""

    time: str
    """When it was given on a page, in ISO 8601. Empty if it was written by hand."""
    verdict: bool
    place: str
    part: int
    row: int


def read_feedback(
    paths: Sequence[Path], scored: Sequence[Path] | None, read: TrainingSet, options: ReadOptions
) -> TrainingSet:
    """With the rows of the true alerts and of the false ones, and with a stage to which the latter are no firsts."""
    table, stage = read.train.rows.table, read.stage
    sample = read.train.rows.spread(SAMPLE_ROWS)  # the real encoder needs the judged rows first
    if options.keeps_strays:
        encoder: Encoder = CellEncoder.of(sample, sample, read.roles, checks_keys=not stage.features)
    else:
        encoder = Encoder.fit(sample, read.roles)
    encoder = replace(encoder, remembered=Remembered(shape=read.shape))
    finder = partial(ScoredAgain, stage, encoder, encoder.like_training(options, stage.reader(encoder).layout))
    parts: list[pa.RecordBatch] = []
    values: list[pa.Table] = []
    by_row: dict[tuple[float, str], list[_Judged]] = defaultdict(list)  # by its key and fingerprint
    fingerprints, left_out = finder(None).fingerprints, defaultdict(list)
    for alerts, is_strict in _rounds(paths, stage.grain):
        verdicts, times = _verdicts(alerts), cells_of(alerts, rounds.TIME)
        found, missing = _search(alerts, scored, finder)
        for why in missing.values():
            if is_strict and why.is_changed:
                raise InputError(f"data.feedback: {why}")
            left_out[why.advice].append(why)
        for rows, positions, keys in found:
            for row, (at, key, fingerprint) in enumerate(zip(positions, keys, fingerprints(rows), strict=True)):
                by_row[key, fingerprint].append(_Judged(times[at], verdicts[at], alerts.place(at), len(parts), row))
            parts.append(_like(table, rows, encoder))
            values.append(_followed_values(stage, rows))
    for whys in left_out.values():
        if not by_row:
            raise InputError(f"data.feedback: {whys[0]}")
        log.warning("%s verdict(s) are left out, since their rows were not found: %s", f"{len(whys):,}", whys[0])
    if not by_row:
        raise InputError(f"data.feedback: {paths[0]} has no verdict. Write true or false beside some alerts.")
    firsts, meant = np.cumsum([0, *map(len, parts)]), defaultdict(list)
    for judged in chain.from_iterable(map(_standing, by_row.values())):
        meant[judged.verdict].append(firsts[judged.part] + judged.row)
    batches = {verdict: pa.concat_batches(parts).take(sorted(rows)) for verdict, rows in meant.items()}
    judged_rows = {
        verdict: replace(table, batches=[rows], sizes=[len(rows)]).rows() for verdict, rows in batches.items()
    }
    if False in meant:
        stage = _knowing(stage, pa.concat_tables(values).take(meant[False]))
    return replace(read, stage=stage, verdicts=judged_rows)


def _followed_values(stage: Stage, rows: Chunk) -> pa.Table:
    """The rows' entity, and then their value in each column of the repertoire. A window tells its most surprising."""
    inner, gaps = stage.without_context(), pa.nulls(len(rows), pa.string())
    if stage.grain.is_timed or stage.grain.is_summary:
        values = [rows.facts.examples.get(feature.name, gaps) for feature in inner.repertoire.features]
    else:
        values = inner.repertoire.values(rows.renamed({name: name for name in inner.repertoire.columns}), inner.kinds)
    columns = [owners_of(rows, stage.grain.entity), *(each.cast(pa.string()) for each in values)]
    return pa.table(columns, names=list(map(str, range(len(columns)))))


def _knowing(stage: Stage, followed: pa.Table) -> Stage:
    if isinstance(stage, ContextStage):
        return replace(stage, inner=cast("Records | Windows", _knowing(stage.inner, followed)))
    if not (isinstance(stage, PacketFeatures | Records | Windows) and stage.repertoire.columns):
        return stage
    owners, *values = (column.combine_chunks() for column in followed.columns)
    return replace(stage, repertoire=stage.repertoire.with_usual(owners, values))


def _rounds(paths: Sequence[Path], grain: Grain) -> Iterator[tuple[Chunk, bool]]:
    """The rows that have a verdict, and whether the run is refused if their files have changed.

    Each round of a page's file comes alone, and has only its own columns. Such a file gathers verdicts for longer than
    logs are kept. Silences come alone too, since they are looked for in more files, and may be in none.
    """
    for output in read_chunks(paths, ReadOptions()):
        judged = output.take(np.flatnonzero([verdict is not None for verdict in _verdicts(output)]))
        numbers, are_silent = np.array(cells_of(judged, rounds.ROUND)), silences(judged, grain)
        for number, is_silent in dict.fromkeys(zip(numbers, are_silent, strict=True)):
            alerts = judged.take(np.flatnonzero((numbers == number) & (are_silent == is_silent)))
            if rounds.ROUND in alerts.names:
                filled = [name for name in alerts.names if name in grain.entity or any(cells_of(alerts, name))]
                alerts = alerts.renamed({name: name for name in filled})
            elif is_silent:
                names = sorted({name for cell in cells_of(output, "lines") for name in files_in(cell)})
                alerts = alerts.with_columns({rounds.INPUTS: pa.repeat(json.dumps(names), len(alerts))})
            yield alerts, rounds.ROUND not in alerts.names and not is_silent


def _search(alerts: Chunk, scored: Sequence[Path] | None, finder: Callable[..., ScoredAgain]) -> Findings:
    """Each place is searched for what the ones before it lacked."""
    is_page, scored_in = rounds.ROUND in alerts.names, Path(cells_of(alerts, rounds.FOLDER)[0])
    finders = [finder(scored)] if scored else []
    if is_page or not scored:
        folders = [Path()] if scored_in.resolve() == Path.cwd() else [Path(), scored_in]
        finders += [finder(None, folder, is_rotated) for is_rotated in (False, True) for folder in folders]
    found: list[Found] = []
    whys: dict[int, list[Missing]] = {at: [] for at in range(len(alerts))}
    for each in finders:
        positions = np.array(list(whys))
        try:
            search = each.rows_of(alerts.take(positions))
        except InputError as error:
            why = Missing(str(error).removeprefix("data.feedback: "), advice="")
            search = Findings([], dict.fromkeys(range(len(positions)), why))
        found += [Found(rows, positions[own], keys) for rows, own, keys in search.found]
        whys = {positions[at]: [*whys[positions[at]], why] for at, why in search.missing.items()}
        if not whys:
            break
    return Findings(found, {at: min(each, key=attrgetter("is_changed")) for at, each in whys.items()})


def _standing(verdicts: Sequence[_Judged]) -> Sequence[_Judged]:
    """Of those on one row. On a page, the latest replaces the others."""
    latest = max(verdicts, key=attrgetter("time"))
    standing = [each for each in verdicts if each.time in ("", latest.time)]
    for other in standing:
        if other.verdict != standing[0].verdict:
            raise InputError(
                f"data.feedback: {standing[0].place} and {other.place} mark the same row both true and false. "
                "Keep one verdict."
            )
    return [latest] if latest.time else standing


def _like(table: Table, rows: Chunk, encoder: Encoder) -> pa.RecordBatch:
    columns = {field.name: pa.nulls(len(rows), field.type) for field in table.batches[0].schema}
    for index, column in enumerate(encoder.columns):
        if column.name not in rows.names:
            continue
        if table.is_numeric(column.name):
            columns[column.name] = pa.array(encoder.numbers(rows, index))
        else:
            columns[column.name] = rows.text(column.name)
    for name in rows.names:
        if encoder.roles.get(name) is Role.MEASURE:
            columns[name] = pa.array(rows.numbers(name, unit=table.units.get(name, "")))
    return pa.record_batch(columns)


def _verdicts(alerts: Chunk) -> np.ndarray:
    found = match_names([VERDICT], alerts.names)
    if not found and alerts.sparse:
        return np.full(len(alerts), None)
    if not found:
        raise InputError(f"data.feedback: {alerts.source} has no column verdict. Add one, with true or false.")
    verdicts = []
    for row, cell in enumerate(alerts.text(found[VERDICT]).fill_null("").to_pylist()):
        meant = meanings(cell)
        if not meant:
            raise InputError(
                f"{alerts.place(row)}: the verdict {quoted(cell)} is not known.\n"
                "Write true for a real anomaly, false for a false alert, or nothing."
            )
        verdicts += meant
    return np.array(verdicts, object)
