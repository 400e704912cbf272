"""One pass of a detector over some input: it is read, scored, silenced and counted."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from ocad.errors import InputError
from ocad.features.stage import Arrivals, Stage
from ocad.scoring.scored import Scored
from ocad.scoring.stream import Progress, Scoring
from ocad.scoring.trained import Trained
from ocad.tables import Chunk, ReadOptions, Role
from ocad.tables.memory import in_chunks
from ocad.tables.mentions import is_mention
from ocad.tables.names import loosely
from ocad.tables.reader import read_live, read_memory
from ocad.threads import Pause, without_pauses
from ocad.triage.allow import Allowed
from ocad.triage.cells import CellKeys, DoubtfulCells
from ocad.triage.firsts import Firsts
from ocad.triage.tally import Overview, Tally


def in_memory(trained: Trained, rows: Any) -> tuple[Stage, Iterator[Chunk]]:
    """A program's rows, and the stage that they still need. They may be records, or its rows of features already."""
    chunk, stage = read_memory(rows, "the input", trained.like_training(ReadOptions())), trained.stage
    are_records = trained.encoder.names[-1] not in chunk.names if chunk.has_header else not stage.grain.is_summary
    if stage.features and are_records:
        return stage, in_chunks(chunk)
    return Stage(), in_chunks(trained.encoder.with_usual_gaps(chunk) if chunk.sparse else chunk)


def check_reasons(trained: Trained, count: Any) -> None:
    if not isinstance(count, Integral) or count < 0:
        raise InputError(f"The number of reasons is {count!r}. Give a whole number, from 0 up.")
    if count and not trained.references.size:
        raise InputError("A shallow baseline gives no reasons. Ask for 0, or use a network model.")


def check_firsts(trained: Trained) -> None:
    if not trained.stage.without_context().repertoire.columns:
        raise InputError(
            "firsts needs a detector that was trained on a table with categories or messages.\n"
            "One from ocad 0.4 or earlier did not keep which it had seen. Train it again."
        )


class ScoringPass:
    """`by`, `keep`, `allow` and `adapt` are the keys of `ocad-score`. A page or episodes need more of each row."""

    def __init__(
        self,
        trained: Trained,
        options: ReadOptions | None = None,
        by: Sequence[str] = (),
        keep: Sequence[str] = (),
        allow: Path | None = None,
        adapt: bool | None = None,
        is_for_page: bool = False,
        lists_firsts: bool = False,
        cells: CellKeys | None = None,
    ) -> None:
        if adapt and not trained.time_column:
            raise InputError("adapt follows a stream in time, so it needs a detector that was trained with data.time.")
        self._adapt = trained.stage.grain.is_timed if adapt is None else adapt
        self.trained, self.tally, self.by, self._keep = trained, Tally(trained), by, keep
        inner = trained.stage.without_context()
        self._allowed = Allowed(allow, self._who(), inner.grain.is_summary, inner.kinds) if allow else None
        in_rules = filter(is_mention, self._allowed.columns) if self._allowed else ()
        self.options = trained.like_training(replace(options or ReadOptions(), named=(*by, *keep, *in_rules)))
        self.firsts = Firsts(trained, by, keep) if lists_firsts and inner.repertoire.columns else None
        self.cells = DoubtfulCells(trained, cells, keep) if cells else None
        if not self._allowed and (inner.grain.is_summary or not is_for_page):  # rules compare text, and a page shows it
            self.options = replace(self.options, numeric=self._numeric)
        self._is_for_page = is_for_page
        stage = trained.stage if self._adapt else trained.stage.as_trained()
        stage = stage.listing() if self.firsts else stage
        self.stage = stage.describing() if is_for_page else stage
        self.arrivals = Arrivals()
        self.go_on_from(Progress(), 0)

    def go_on_from(self, progress: Progress, silenced_records: int) -> None:
        self.progress, silence = progress, self._allowed.covers if self._allowed else None
        self._scoring = Scoring(self.trained, self.by, self._keep, self._is_for_page, self._adapt, silence, progress)
        if self._allowed:
            self._allowed.silenced_records = silenced_records

    def _who(self) -> Sequence[str]:
        """Where a rule without a column looks: in the entity, or else in `by`, or else in all that says who."""
        grain, roles = self.trained.stage.grain, self.trained.encoder.roles
        if grain.is_summary or grain.entity:
            return grain.entity
        return self.by or [name for name, role in roles.items() if role in (Role.ADDRESS, Role.IDENTIFIER)]

    def read(self, paths: Sequence[Path], wait: int | None = None, is_awaited: bool = True) -> Iterator[Chunk | Pause]:
        """The rows of files. Unless each `is_awaited`, slow input is read as a file is, and no window closes early."""
        records = read_live(paths, self.options, self.trained.reader.match)
        return self.staged(self.stage, records if is_awaited else without_pauses(records), wait)

    def staged(
        self, stage: Stage, records: Iterable[Chunk | Pause], wait: int | None = None
    ) -> Iterator[Chunk | Pause]:
        state = stage.start(wait)
        yield from stage.fed(state, self.marked(stage, records))
        yield from stage.flush(state)
        self.arrivals = stage.arrivals(state)

    def staged_in_memory(self, rows: Any) -> Iterator[Chunk | Pause]:
        needed, chunks = in_memory(self.trained, rows)
        return self.staged(self.stage if needed.features else needed, chunks)

    def marked(self, stage: Stage, records: Iterable[Chunk | Pause]) -> Iterable[Chunk | Pause]:
        """With those that are allowed."""
        if self._allowed and (stage.grain.is_summary or stage.grain.is_timed):
            return self._allowed.marked(stage.before_summing().fed(None, records))
        return records

    def _numeric(self, header: Chunk) -> list[str]:
        """A file's columns of plain numbers, but for those that the output copies as they were written."""
        reader, kept = self.trained.reader, {loosely(name) for name in (*self.by, *self._keep)}
        try:
            found = reader.match(header)
        except InputError:  # its rows may yet have the columns, inside JSON
            return []
        return [
            found[name] for name in reader.plain_numbers(header) if not kept & {loosely(name), loosely(found[name])}
        ]

    def scored(self, rows: Iterable[Chunk | Pause], threads: int = 0) -> Iterator[Scored]:
        """There is always a first result, so that an input with no rows still gets a header."""
        yield from self.scored_stretch(rows, threads)
        if self.progress.shown is None:
            yield self.nothing()

    def scored_stretch(self, rows: Iterable[Chunk | Pause], threads: int) -> Iterator[Scored]:
        """Of a stream that may go on."""
        return map(self._triaged, self._scoring(rows, threads))

    def nothing(self) -> Scored:
        return self._triaged(self._scoring.nothing())

    def _triaged(self, scored: Scored) -> Scored:
        """A silenced row is no anomaly."""
        flags, is_silenced = scored["anomaly"] == 1, scored["silenced"] == 1 if self._allowed else None
        self.tally.add(scored.values, scored["score"], flags, is_silenced, scored.input)
        if self.firsts:
            scored = replace(scored, firsts=self.firsts.among(scored))
        return (
            scored if is_silenced is None else scored.with_columns({"anomaly": (flags & ~is_silenced).astype(np.int8)})
        )

    def remarks(self) -> list[str]:
        rules = self._allowed.remarks() if self._allowed else []
        return [*self.tally.calibration.caveats(), *self.tally.remarks(), *rules]

    def require_sound_rows(self) -> None:
        """Scoring nothing must not pass for finding nothing."""
        sound = self.tally.counts.rows + self.silenced_records + self.arrivals.waiting
        if (skipped := self.options.skipped) and skipped.count and not sound:
            raise InputError(f"All {skipped.count:,} row(s) are damaged. Is this the kind of file that it trained on?")

    @property
    def silenced_records(self) -> int:
        return self._allowed.silenced_records if self._allowed else 0

    def summary(self) -> dict[str, Any]:
        skipped = self.options.skipped
        return self.tally.to_json() | {
            "silenced_records": self.silenced_records,
            "late_records": self.arrivals.late,
            "waiting_records": self.arrivals.waiting,
            "firsts": self.firsts.listed.count if self.firsts else None,
            "cells": self.cells.count if self.cells else None,
            "bad_rows": skipped.count if skipped else 0,
            "first_bad_rows": skipped.named if skipped else [],
        }

    def overview(self, more_remarks: Sequence[str] = ()) -> Overview:
        tally, may_adapt = self.tally, bool(self.trained.time_column) and not self._adapt
        alerts = tally.counts.alerts, tally.calibration.fpr * (tally.counts.rows - tally.counts.silenced_rows)
        remarks = [*more_remarks, *self.remarks()]
        return Overview(self.counts(), *alerts, remarks, tally.drifts, tally.moves(), tally.advice(may_adapt))

    def counts(self) -> str:
        """The summary in sentences."""
        tally, skipped = self.tally.counts, self.options.skipped
        fpr, share = self.tally.calibration.fpr, tally.alerts / max(tally.rows, 1)
        sentences = [
            f"Scored {tally.rows:,} {self.trained.stage.grain.noun} and flagged {tally.alerts:,} ({share:.2%}).",
            f"If all were normal, fpr={fpr:.3g} would flag about {fpr * tally.rows:,.0f}.",
        ]
        if self.firsts:
            sentences.append(f"Firsts: {self.firsts.listed.count:,}.")
        if self.cells:
            sentences.append(f"Listed {self.cells.count:,} doubtful cell(s).")
        if self._allowed:
            records = f", and {self.silenced_records:,} record(s) before the windows" if self.silenced_records else ""
            sentences.append(f"allow silenced {tally.silenced_alerts:,} alert(s){records}.")
        if skipped:
            sentences.append(f"Skipped {skipped.count:,} damaged row(s).")
        if self.arrivals.late:
            sentences.append(f"{self.arrivals.late:,} record(s) came late, and were scored apart from their windows.")
        if self.arrivals.waiting:
            sentences.append(f"{self.arrivals.waiting:,} record(s) are in open windows, and not scored yet.")
        return " ".join(sentences)
