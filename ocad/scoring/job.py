"""One pass over some files: from their paths to scored rows, with all that is counted on the way."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from ocad.errors import InputError
from ocad.features.packets import header_records
from ocad.scoring.alerts import Scored, score_stream
from ocad.scoring.allowed import Allowed
from ocad.scoring.reasons import with_reasons
from ocad.scoring.tally import Tally
from ocad.tables import Chunk, ReadOptions, Role
from ocad.tables.names import loosely
from ocad.tables.reader import read_live

if TYPE_CHECKING:
    from ocad.detector import Detector


class Job:
    def __init__(self, detector: "Detector", options: ReadOptions | None = None, threads: int = 0) -> None:
        """`threads` score chunks side by side. Without any, the caller's does."""
        self._threads = threads
        self.detector, self.tally = detector, Tally(detector)
        self._options = replace(options or ReadOptions(), usual_decimal=detector.encoder.decimal)
        self._allowed_rows: Allowed | None = None
        self._allowed_records: Allowed | None = None

    def allow(self, path: Path, by: Sequence[str]) -> None:
        """A value without a column is looked for in the entity, or else in `by`, or else in all that says who."""
        windows, roles = self.detector.stage.windows, self.detector.encoder.roles
        if windows:
            allowed = Allowed.read(path, [windows.entity] if windows.entity else [])
            self._allowed_rows, self._allowed_records = allowed.split()
        else:
            who = [name for name, role in roles.items() if role in (Role.ADDRESS, Role.IDENTIFIER)]
            self._allowed_rows = Allowed.read(path, by or who)

    def rows(
        self,
        paths: Sequence[Path],
        follow: bool = False,
        wait: int | None = None,
        is_awaited: bool = True,
        keep: Sequence[str] = (),
    ) -> Iterator[Chunk]:
        """Unless each result `is_awaited`, slow input is read as a file is, and no window closes early."""
        stage, options = self.detector.stage, self._options
        if not self._allowed_rows:  # its rules compare text
            options = replace(options, numeric=partial(self._numeric, keep))
        chunks = read_live(paths, options, (stage.windows or self.detector.encoder).match, follow)
        if not is_awaited:
            chunks = (chunk for chunk in chunks if not chunk.is_pause)
        if self._allowed_records:
            chunks = self._allowed_records.without_records(header_records(chunks))
        return stage(chunks, wait)

    def _numeric(self, keep: Sequence[str], header: Chunk) -> list[str]:
        """A file's columns of plain numbers, but for those that the output copies as they were written."""
        windows, encoder = self.detector.stage.windows, self.detector.encoder
        if windows:
            names = [each.column for each in windows.summaries if each.is_numeric and not each.unit]
            if windows.clock and not windows.clock.format and header.declared.get(windows.clock.column) is Role.TIME:
                names.append(windows.clock.column)  # as Zeek writes Unix time
        else:
            names = [column.name for column in encoder.columns if column.is_scalar and not column.unit]
        found = (windows or encoder).match(header)
        kept = {*map(loosely, keep)}
        return [found[name] for name in names if not kept & {loosely(name), loosely(found[name])}]

    def scored(self, rows: Iterable[Chunk], keep: Sequence[str] = (), located: bool = False) -> Iterator[Scored]:
        return score_stream(self.detector, rows, self.tally, keep, located, self._allowed_rows, self._threads)

    def batches(self, rows: Iterable[Chunk], reasons: int, keep: Sequence[str] = ()) -> Iterator[pa.RecordBatch]:
        if not isinstance(reasons, Integral) or reasons < 0:
            raise InputError(f"The number of reasons is {reasons!r}. Give a whole number, from 0 up.")
        if reasons and not self.detector.references.size:
            raise InputError("A shallow baseline gives no reasons. Ask for 0, or use a network model.")
        return (with_reasons(scored, self.detector, reasons) for scored in self.scored(rows, keep))

    def require_sound_rows(self) -> None:
        """Scoring nothing must not pass for finding nothing."""
        if (skipped := self._options.skipped) and skipped.count and not self.tally.rows + self._silenced_records:
            raise InputError(f"All {skipped.count:,} row(s) are damaged. Is this the kind of file that it trained on?")

    @property
    def _silenced_records(self) -> int:
        return self._allowed_records.records if self._allowed_records else 0

    def summary(self) -> dict[str, Any]:
        skipped = self._options.skipped
        return self.tally.to_json() | {
            "silenced_records": self._silenced_records,
            "bad_rows": skipped.count if skipped else 0,
            "first_bad_rows": skipped.named if skipped else [],
        }

    def counts(self) -> list[str]:
        """The summary in sentences."""
        tally, skipped = self.tally, self._options.skipped
        fpr, share = tally.calibration.fpr, tally.alerts / max(tally.rows, 1)
        unit = "windows" if self.detector.stage.windows else "rows"
        sentences = [
            f"Scored {tally.rows:,} {unit} and flagged {tally.alerts:,} ({share:.2%}).",
            f"If all were normal, fpr={fpr:.3g} would flag about {fpr * tally.rows:,.0f}.",
        ]
        if self._allowed_rows:
            records = f", and {self._silenced_records:,} record(s) before the windows" if self._silenced_records else ""
            sentences.append(f"allow silenced {tally.silenced_alerts:,} alert(s){records}.")
        if skipped:
            sentences.append(f"Skipped {skipped.count:,} damaged row(s).")
        return sentences
