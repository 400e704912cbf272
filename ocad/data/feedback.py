"""`ocad-score`'s output with an analyst's verdicts."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from ocad.data.prepared import TrainingSet
from ocad.data.scored_again import ScoredAgain
from ocad.encoding import Encoder
from ocad.errors import InputError, quoted
from ocad.tables import Chunk, ReadOptions, Role, Rows, Table, read_chunks
from ocad.tables.names import match_names
from ocad.tables.roles import SAMPLE_ROWS

_VERDICTS = {
    True: r"1|t|true(?: (?:alert|alarm|positive))?|tp|y|yes|anomaly|attack|malicious|bad",
    False: r"0|f|false(?: (?:alert|alarm|positive))?|fp|n|no|normal|benign|ok",
    None: r"|-|\?|unknown|unsure",
}


def read_feedback(
    paths: Sequence[Path], scored: Sequence[Path] | None, read: TrainingSet, options: ReadOptions
) -> dict[bool, Rows]:
    """The rows of the true alerts and of the false ones, with the training table's columns and types."""
    table = read.train.rows.table
    encoder = Encoder.fit(read.train.rows.spread(SAMPLE_ROWS), read.roles)  # the real one needs these rows first
    finder = ScoredAgain(read.stage, encoder, encoder.like_training(options, read.stage.reader(encoder).layout), scored)
    parts: dict[bool, list[pa.RecordBatch]] = {}
    first_verdicts: dict[tuple[float, str], tuple[bool, str]] = {}  # by a row's key and fingerprint, with their place
    for output in read_chunks(paths, ReadOptions()):
        verdicts = _verdicts(output)
        judged = np.flatnonzero([verdict is not None for verdict in verdicts])
        if not len(judged):
            continue
        for rows, positions, keys in finder.rows_of(output.take(judged)):
            lines = judged[positions]
            for line, identity in zip(lines, zip(keys, finder.fingerprints(rows), strict=True), strict=True):
                verdict, place = first_verdicts.setdefault(identity, (verdicts[line], output.place(line)))
                if verdict != verdicts[line]:
                    raise InputError(
                        f"data.feedback: {place} and {output.place(line)} mark the same row both true and false. "
                        "Keep one verdict."
                    )
            for verdict in set(verdicts[lines]):
                meant = rows.take(np.flatnonzero(verdicts[lines] == verdict))
                parts.setdefault(verdict, []).append(_like(table, meant, encoder))
    if not parts:
        raise InputError(f"data.feedback: {paths[0]} has no verdict. Write true or false beside some alerts.")
    batches = {verdict: pa.concat_batches(each) for verdict, each in parts.items()}
    return {verdict: replace(table, batches=[rows], sizes=[len(rows)]).rows() for verdict, rows in batches.items()}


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
