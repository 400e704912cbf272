"""`ocad-score`'s output with an analyst's verdicts."""

import logging
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ocad.data.prepared import TrainingSet
from ocad.data.scored_again import Found, ScoredAgain, cells_of
from ocad.encoding import Encoder
from ocad.errors import InputError, quoted
from ocad.tables import Chunk, ReadOptions, Role, Rows, Table, read_chunks
from ocad.tables.names import match_names
from ocad.tables.roles import SAMPLE_ROWS
from ocad.triage.page import rounds

_VERDICTS = {
    True: r"1|t|true(?: (?:alert|alarm|positive))?|tp|y|yes|anomaly|attack|malicious|bad",
    False: r"0|f|false(?: (?:alert|alarm|positive))?|fp|n|no|normal|benign|ok",
    None: r"|-|\?|unknown|unsure",
}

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
) -> dict[bool, Rows]:
    """The rows of the true alerts and of the false ones, with the training table's columns and types."""
    table, stage = read.train.rows.table, read.stage
    encoder = Encoder.fit(read.train.rows.spread(SAMPLE_ROWS), read.roles)  # the real one needs these rows first
    finder = partial(ScoredAgain, stage, encoder, encoder.like_training(options, stage.reader(encoder).layout))
    parts: list[pa.RecordBatch] = []
    by_row: dict[tuple[float, str], list[_Judged]] = defaultdict(list)  # by its key and fingerprint
    fingerprints, left_out = finder(None).fingerprints, []
    for alerts in _rounds(paths, stage.keys.entity):
        verdicts, times = _verdicts(alerts), cells_of(alerts, rounds.TIME)
        found, error = _search(alerts, scored, finder)
        for rows, positions, keys in found:
            for row, (at, key, fingerprint) in enumerate(zip(positions, keys, fingerprints(rows), strict=True)):
                by_row[key, fingerprint].append(_Judged(times[at], verdicts[at], alerts.place(at), len(parts), row))
            parts.append(_like(table, rows, encoder))
        if error:
            left_out.append((len(alerts) - len({at for each in found for at in each.alerts}), error))
    if left_out and not by_row:
        raise left_out[0][1]
    if left_out:
        count, first = sum(count for count, _ in left_out), str(left_out[0][1]).removeprefix("data.feedback: ")
        log.warning("%s verdict(s) are left out, since their rows were not found: %s", f"{count:,}", first)
    if not by_row:
        raise InputError(f"data.feedback: {paths[0]} has no verdict. Write true or false beside some alerts.")
    firsts, meant = np.cumsum([0, *map(len, parts)]), defaultdict(list)
    for judged in chain.from_iterable(map(_standing, by_row.values())):
        meant[judged.verdict].append(firsts[judged.part] + judged.row)
    batches = {verdict: pa.concat_batches(parts).take(sorted(rows)) for verdict, rows in meant.items()}
    return {verdict: replace(table, batches=[rows], sizes=[len(rows)]).rows() for verdict, rows in batches.items()}


def _rounds(paths: Sequence[Path], entity: Sequence[str]) -> Iterator[Chunk]:
    """The rows that have a verdict. Each round of a page's file comes alone, and has only its own columns."""
    for output in read_chunks(paths, ReadOptions()):
        judged = output.take(np.flatnonzero([verdict is not None for verdict in _verdicts(output)]))
        numbers = np.array(cells_of(judged, rounds.ROUND))
        for number in dict.fromkeys(numbers):
            alerts = judged.take(np.flatnonzero(numbers == number))
            if rounds.ROUND in alerts.names:
                filled = [name for name in alerts.names if name in entity or any(cells_of(alerts, name))]
                alerts = alerts.renamed({name: name for name in filled})
            yield alerts


def _search(
    alerts: Chunk, scored: Sequence[Path] | None, finder: Callable[..., ScoredAgain]
) -> tuple[list[Found], InputError | None]:
    """A page's file gathers verdicts for longer than logs are kept, so in it a missing row is not the end."""
    if rounds.ROUND not in alerts.names:
        return list(finder(scored).rows_of(alerts)), None
    folder = Path(cells_of(alerts, rounds.FOLDER)[0])
    finders = [finder(scored)] if scored else []
    finders.append(finder(None))
    if folder.resolve() != Path.cwd():
        finders.append(finder(None, folder))
    found: list[Found] = []
    errors, missing = [], np.arange(len(alerts))
    for each in finders:
        try:
            for rows, positions, keys in each.rows_of(alerts.take(missing)):
                found.append(Found(rows, missing[positions], keys))
        except InputError as error:
            errors.append(error)
        missing = np.setdiff1d(missing, [position for each in found for position in each.alerts])
        if not len(missing):
            return found, None
    return found, errors[0] if errors else None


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
    for column in encoder.columns:
        if table.is_numeric(column.name):
            columns[column.name] = pa.array(rows.numbers(column.name, unit=column.notation))
        else:
            columns[column.name] = rows.text(column.name)
    for name in rows.names:
        if encoder.roles.get(name) is Role.MEASURE:
            columns[name] = pa.array(rows.numbers(name, unit=table.units.get(name, "")))
    return pa.record_batch(columns)


def _verdicts(alerts: Chunk) -> np.ndarray:
    found = match_names(["verdict"], alerts.names)
    if not found and alerts.sparse:
        return np.full(len(alerts), None)
    if not found:
        raise InputError(f"data.feedback: {alerts.source} has no column verdict. Add one, with true or false.")
    verdicts = []
    for row, cell in enumerate(alerts.text(found["verdict"]).fill_null("").to_pylist()):
        text = re.sub(r"[\s_]+", " ", cell.strip().lower()).removesuffix(".0")
        meant = [verdict for verdict, form in _VERDICTS.items() if re.fullmatch(form, text)]
        if not meant:
            raise InputError(
                f"{alerts.place(row)}: the verdict {quoted(cell)} is not known.\n"
                "Write true for a real anomaly, false for a false alert, or nothing."
            )
        verdicts += meant
    return np.array(verdicts, object)
