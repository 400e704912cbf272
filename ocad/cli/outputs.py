"""What `ocad-score` is asked to write."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from ocad.cli.arguments import refuse_overwriting
from ocad.errors import InputError, listing
from ocad.tables.writer import STANDARD_OUTPUT, check_writable, is_stream, table_writer

if TYPE_CHECKING:
    from ocad.detector import Detector
    from ocad.detector.screening import Screening


@dataclass(frozen=True)
class Outputs:
    table: Path
    episodes: Path | None
    report: Path | None
    summary: Path | None
    by: Sequence[str]
    top: int | None
    explain: int

    def check(self, inputs: Sequence[Path], follow: bool) -> None:
        others = {"episodes": self.episodes, "report": self.report, "summary": self.summary}
        refuse_overwriting([self.table, *filter(None, others.values())], inputs)
        check_writable(self.table)
        for key, path in others.items():
            if path == STANDARD_OUTPUT:
                raise InputError(f"{key}=- names no file. Only output= can go to standard output.")
            if path:
                check_writable(path, table=key == "episodes")
        if follow and (self.top or self.by or self.episodes or self.report):
            raise InputError("top, by, episodes and report need the whole input, which follow=true never reaches.")

    def check_for(self, detector: "Detector", follow: bool, wait: str | None) -> None:
        keys = detector.stage.keys
        if self.explain > len(detector.encoder.columns):
            raise InputError(f"explain={self.explain}: the detector has only {len(detector.encoder.columns)} columns.")
        if wait and not keys.length:
            raise InputError("wait needs a detector that was trained with data.window.")
        if self.episodes and not keys.is_timed:
            raise InputError("episodes needs a detector that was trained with data.window or data.time.")
        if follow and keys.count and not keys.length:
            raise InputError(
                "This detector gives a row for each entity when the input ends. To follow, it needs data.window."
            )

    def write(
        self, screening: "Screening", paths: Sequence[Path], follow: bool, wait: int | None, threads: int
    ) -> None:
        from ocad.compat.outputs import lacking_columns
        from ocad.scoring.output import output
        from ocad.triage.cases import Watch
        from ocad.triage.lists import listed

        keys, watch = screening.trained.stage.keys, Watch() if self.episodes or self.report else None
        is_listed = bool(self.top or self.by or watch)
        rows = screening.read(paths, follow, wait, is_awaited=follow or (not is_listed and is_stream(self.table)))
        stream = screening.scored(rows, is_timed=bool(watch), threads=threads)
        left_out = lacking_columns(self.table) if follow else []
        with table_writer(self.table, append=follow) as write:
            for scored in listed(stream, keys, bool(self.by), self.top, watch):
                batch = output(scored, self.explain, is_located=is_listed or follow)
                write(batch.drop_columns([name for name in left_out if name in batch.column_names]))
            screening.require_sound_rows()
        if watch and self.episodes:
            with table_writer(self.episodes) as write:
                write(output(watch.cases.episodes, self.explain, is_located=True))
        if watch and self.report:
            from ocad.triage.page import write_page

            by, inputs = self.by or keys.entity, listing(paths, most=2)
            write_page(
                self.report, watch.cases, by, self.top, self.explain, screening.tally, inputs, screening.counts()
            )
