"""`ocad-score`'s output with an analyst's verdicts, and the rows that they are about."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ocad.data.prepared import TrainingSet
from ocad.encoding import Encoder
from ocad.errors import InputError, quoted
from ocad.features.stage import Keys
from ocad.features.summaries import RECORDS
from ocad.features.times import Clock
from ocad.features.windows import WINDOW_START
from ocad.scoring.output import files_in, output_name
from ocad.tables import Chunk, ReadOptions, Rows, Table, find_files, read_chunks
from ocad.tables.damage import Skipped
from ocad.tables.files import natural_order
from ocad.tables.names import find_columns, match_names
from ocad.tables.roles import SAMPLE_ROWS
from ocad.tables.writer import inert

_VERDICTS = {
    True: r"1|t|true(?: (?:alert|alarm|positive))?|tp|y|yes|anomaly|attack|malicious|bad",
    False: r"0|f|false(?: (?:alert|alarm|positive))?|fp|n|no|normal|benign|ok",
    None: r"|-|\?|unknown|unsure",
}
_NAME_THE_INPUT = "Name the files that were scored, in the same order, with data.feedback_from."


class Feedback:
    """Reads verdicts, and finds their rows again in the files that were scored."""

    def __init__(self, read: TrainingSet, options: ReadOptions, scored: Sequence[Path] | None) -> None:
        self.stage, self.like, self.scored = read.stage, read.train.rows.table, scored
        self.options = replace(options, usual_decimal=self.like.decimal)
        self.encoder = Encoder.fit(read.train.rows.spread(SAMPLE_ROWS), read.roles)  # the real one needs these rows

    def read(self, paths: Sequence[Path]) -> dict[bool, Rows]:
        """The rows of the true alerts and of the false ones, with the training table's columns and types."""
        like = self.like
        found: dict[bool, list[pa.RecordBatch]] = {True: [], False: []}
        for alerts in read_chunks(paths, ReadOptions()):
            verdicts = _verdicts(alerts)
            judged = np.flatnonzero([verdict is not None for verdict in verdicts])
            for rows, positions in self._rows_of(alerts.take(judged)) if len(judged) else ():
                for verdict, parts in found.items():
                    is_meant = verdicts[judged[positions]] == verdict
                    parts.append(self._conformed(rows.take(np.flatnonzero(is_meant)), like))
        if not found[True]:
            raise InputError(f"data.feedback: {paths[0]} has no verdict. Write true or false beside some alerts.")
        batches = {verdict: pa.concat_batches(parts) for verdict, parts in found.items()}
        return {
            verdict: replace(like, batches=[rows], sizes=[len(rows)]).rows()
            for verdict, rows in batches.items()
            if rows
        }

    def _rows_of(self, alerts: Chunk) -> Iterator[tuple[Chunk, np.ndarray]]:
        """Scored rows, and for each the position of its alert."""
        if len(match_names(self.encoder.names, alerts.names)) == len(self.encoder.names):  # they were kept
            yield alerts, np.arange(len(alerts))
            return
        paths, is_found = self.scored or self._named_files(alerts), np.zeros(len(alerts), bool)
        first, options = 0, replace(self.options, skipped=Skipped())  # scoring left out any damaged row, or it stopped
        for chunk, _ in self.encoder.values(self.stage(read_chunks(paths, options))):
            if self.stage.keys.count:
                rows, positions = _matching_windows(alerts, chunk, self.stage.keys, is_found)
            else:
                rows, positions = self._matching_rows(alerts, chunk, first, is_found)
            if len(rows):
                yield chunk.take(rows), positions
            first += len(chunk)
        if not is_found.all():
            raise InputError(
                f"data.feedback: the alert in {alerts.place(int(is_found.argmin()))} is not in {paths[0]}"
                f"{' or the other files' * (len(paths) > 1)} as it was scored.\n{_NAME_THE_INPUT}"
                + (
                    "\nIf an allow rule took records out of its window, remove its verdict."
                    if self.stage.keys.count
                    else ""
                )
            )

    def _named_files(self, alerts: Chunk) -> list[Path]:
        if "lines" in alerts.names and self.stage.keys.count:
            cells = alerts.text("lines").drop_null().to_pylist()
            names = {name for cell in cells for name in files_in(cell)}
        elif "source" in alerts.names and "line" in alerts.names:
            names = set(alerts.text("source").drop_null().to_pylist())
        else:
            names = set()
        if not names:
            raise InputError(f"data.feedback: {alerts.source} does not say where its rows are.\n{_NAME_THE_INPUT}")
        if gone := sorted(name for name in names if not Path(name).is_file()):
            raise InputError(f"data.feedback: there is no file {gone[0]} here.\n{_NAME_THE_INPUT}")
        return sorted(find_files(names), key=natural_order)

    def _matching_rows(
        self, alerts: Chunk, chunk: Chunk, first: int, is_found: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """By their number or line. The columns that the output copied must agree, or the file has changed."""
        if self.scored:
            (column,) = find_columns("data.feedback", ["row"], alerts.names, alerts.source)
            wanted, present = alerts.numbers(column), first + np.arange(len(chunk))
        else:
            is_here = [Path(name or "") == Path(chunk.source) for name in alerts.text("source").to_pylist()]
            wanted, present = np.where(is_here, alerts.numbers("line"), -1), chunk.lines
        positions = np.flatnonzero(np.isin(wanted, present))
        rows = np.searchsorted(present, wanted[positions])
        copied = [name for name in chunk.names if output_name(name, Keys()) in alerts.names]
        agreements = [_agree(alerts.take(positions), chunk.take(rows), name) for name in copied]
        is_found[positions] = np.any(agreements, axis=0) if copied else True  # a spreadsheet respells some, as times
        return rows, positions

    def _conformed(self, rows: Chunk, like: Table) -> pa.RecordBatch:
        rows, schema = rows.renamed(self.encoder.match(rows)), like.batches[0].schema
        columns = {field.name: pa.nulls(len(rows), field.type) for field in schema}
        for column in self.encoder.columns:
            is_numeric = like.is_numeric(column.name)
            columns[column.name] = (
                pa.array(rows.numbers(column.name, unit=column.notation)) if is_numeric else rows.text(column.name)
            )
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


def _agree(alerts: Chunk, rows: Chunk, name: str) -> np.ndarray:
    written, read = alerts.text(output_name(name, Keys())).fill_null(""), rows.text(name).fill_null("")
    return _spells(written, read)


def _spells(written: pa.Array | pa.Scalar, read: pa.Array) -> np.ndarray:
    """A CSV has some text in a form that a spreadsheet cannot run."""
    return np.asarray(pc.or_(pc.equal(written, read), pc.equal(written, inert(read))))


def _matching_windows(
    alerts: Chunk, chunk: Chunk, windows: Keys, is_found: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """An alert's own window, which must have as many records as it had, and the others of its episode."""
    entity = windows.entity and output_name(windows.entity, windows)
    needed = [name for name in (entity, windows.length and WINDOW_START, RECORDS) if name]
    alerts = alerts.renamed(
        {name: name for name in alerts.names}
        | dict(zip(needed, find_columns("data.feedback", needed, alerts.names, alerts.source), strict=True))
    )
    own = Clock(WINDOW_START).read(alerts) if windows.length else np.zeros(len(alerts), int)
    firsts, ends = own, own + 1
    if "episode_start" in alerts.names and windows.length:
        firsts, ends = (Clock(name).read(alerts) for name in ("episode_start", "episode_end"))
    starts, sizes, records = chunk.facts["start"].to_numpy(), chunk.numbers(RECORDS), alerts.numbers(RECORDS)
    rows, positions = list[int](), list[int]()
    for position, (first, end) in enumerate(zip(starts.searchsorted(firsts), starts.searchsorted(ends), strict=True)):
        during = np.arange(first, end)
        if windows.entity and entity:
            during = during[_spells(alerts.text(entity).fill_null("")[position], chunk.text(windows.entity)[first:end])]
        is_found[position] |= ((starts[during] == own[position]) & (sizes[during] == records[position])).any()
        rows += during.tolist()
        positions += [position] * len(during)
    return np.array(rows, int), np.array(positions, int)
