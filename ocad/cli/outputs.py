"""What `ocad-score` is asked to write."""

from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from ocad.cli.arguments import refuse_overwriting
from ocad.errors import InputError
from ocad.tables.writer import STANDARD_OUTPUT, check_writable, is_stream, table_writer

if TYPE_CHECKING:
    from ocad.detector import Detector
    from ocad.scoring.job import Job


@dataclass(frozen=True)
class Outputs:
    table: Path
    episodes: Path | None
    report: Path | None
    summary: Path | None
    keep: Sequence[str]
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
        windows = detector.stage.windows
        if self.explain > len(detector.encoder.columns):
            raise InputError(f"explain={self.explain}: the detector has only {len(detector.encoder.columns)} columns.")
        if (self.episodes or wait) and not (windows and windows.length):
            raise InputError(f"{'wait' if wait else 'episodes'} needs a detector that was trained with data.window.")
        if follow and windows and not windows.length:
            raise InputError(
                "This detector gives a row for each entity when the input ends. To follow, it needs data.window."
            )

    def write(self, job: "Job", paths: Sequence[Path], follow: bool, wait: int | None) -> None:
        from ocad.scoring.alerts import Scored
        from ocad.scoring.cases import Watch
        from ocad.scoring.reasons import with_reasons
        from ocad.scoring.shortlist import shortlist

        detector, windows = job.detector, job.detector.stage.windows
        who = self.by or ([windows.entity] if windows and windows.entity else [])
        is_ranked = bool(windows and self.by)
        is_listed = bool(self.top or self.by or self.episodes or self.report)
        is_awaited = follow or (not is_listed and is_stream(self.table))
        keep = list(dict.fromkeys([*self.by, *self.keep]))
        stream: Iterable[Scored] = job.scored(
            job.rows(paths, follow, wait, is_awaited, keep), keep, is_listed or follow
        )
        watch = Watch(detector, who)
        if is_ranked or self.episodes or self.report:
            stream = watch(stream)
        with table_writer(self.table, append=follow) as write:
            if is_ranked:
                deque(stream, maxlen=0)
                stream = [watch.cases.episodes.take(watch.cases.leaders()[: self.top])]
            elif self.top or self.by:
                stream = [shortlist(stream, self.top, self.by)]
            for scored in stream:
                write(with_reasons(scored, detector, self.explain))
            job.require_sound_rows()
        if self.episodes:
            with table_writer(self.episodes) as write:
                write(with_reasons(watch.cases.episodes, detector, self.explain))
        if self.report:
            from ocad.scoring.page import write_page

            write_page(self.report, watch.cases, job, paths, self.top, self.explain)
