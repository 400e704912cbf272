"""What `ocad-score` is asked to write."""

import logging
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ocad.atomic import write_json
from ocad.cli.arguments import refuse_overwriting
from ocad.cli.console import say
from ocad.errors import InputError
from ocad.tables.names import loosely
from ocad.tables.writer import STANDARD_OUTPUT, check_writable, is_stream, table_writer
from ocad.triage.page.command import Source
from ocad.triage.verdicts import VERDICT, has_verdicts

if TYPE_CHECKING:
    import pyarrow as pa

    from ocad.detector import Detector
    from ocad.detector.screening import Screening
    from ocad.scoring.scored import Scored
    from ocad.triage.casebook import Casebook

_NAMED_MOVES = 5

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Outputs:
    table: Path
    episodes: Path | None
    report: Path | None
    summary: Path | None
    by: Sequence[str]
    keep: Sequence[str]
    top: int | None
    explain: int
    alerts_only: bool
    state: Path | None
    follow: bool

    @property
    def is_added_to(self) -> bool:
        """Whether the table gains rows as they come, after those of any earlier run."""
        return self.follow or self.state is not None

    @property
    def needs_cases(self) -> bool:
        return bool(self.episodes or self.report)

    @property
    def files(self) -> list[Path]:
        return list(filter(None, [self.table, self.episodes, self.report, self.summary, self.state]))

    @property
    def _copies_verdicts(self) -> bool:
        return VERDICT in map(loosely, [*self.by, *self.keep])

    def check(self, inputs: Sequence[Path], settings: Sequence[Path]) -> None:
        others = {"episodes": self.episodes, "report": self.report, "summary": self.summary, "state": self.state}
        added_to = [self.table, *filter(None, [self.state])] if self.is_added_to else []
        refuse_overwriting(self.files, [*inputs, *settings], added_to=added_to, copies_verdicts=self._copies_verdicts)
        check_writable(self.table)
        for key, path in others.items():
            if path == STANDARD_OUTPUT:
                raise InputError(f"{key}=- names no file. Only output= can go to standard output.")
            if path:
                check_writable(path, table=key == "episodes")
        if self.is_added_to and (self.top or (self.by and not self.needs_cases)):
            raise InputError(
                f"top and by rank the whole input, and {'follow=true' if self.follow else 'state'} adds rows as they "
                "come.\nFor a ranking that is kept up to date, give report= or episodes=."
            )
        if self.state and any(map(is_stream, inputs)):
            raise InputError("state keeps the place in files, and a pipe cannot be read again. Follow a file.")

    def check_for(self, detector: "Detector", wait: str | None) -> None:
        grain = detector.stage.grain
        if self.explain > len(detector.encoder.columns):
            raise InputError(f"explain={self.explain}: the detector has only {len(detector.encoder.columns)} columns.")
        if wait and not grain.length:
            raise InputError("wait needs a detector that was trained with data.window.")
        if self.episodes and not grain.is_timed:
            raise InputError("episodes needs a detector that was trained with data.window or data.time.")
        if self.is_added_to and grain.is_summary and not grain.length:
            raise InputError(
                "This detector gives a row for each entity when the input ends. To follow, it needs data.window."
            )

    def rows_of(self, scored: "Scored", is_live: bool = True) -> "pa.RecordBatch":
        """Only the windows of live input can be late."""
        from ocad.scoring.output import output, with_lateness

        is_located = bool(self.top or self.by or self.needs_cases or self.is_added_to or self.alerts_only)
        if is_live and scored.grain.length:
            scored = with_lateness(scored)
        return output(scored.alerts() if self.alerts_only else scored, self.explain, is_located)

    def write(self, screening: "Screening", source: Source, wait: int | None, threads: int) -> None:
        """All of them, from input that ends."""
        from ocad.triage.casebook import Casebook
        from ocad.triage.ranking import listed

        casebook = Casebook() if self.needs_cases else None
        is_awaited = is_stream(self.table) and not (self.top or self.by or casebook)
        stream = screening.scored(screening.read(source.inputs, wait, is_awaited), threads)
        with table_writer(self.table) as write:
            for scored in listed(stream, screening.stage.grain, bool(self.by), self.top, casebook):
                write(self.rows_of(scored, is_live=is_awaited and any(map(is_stream, source.inputs))))
            screening.require_sound_rows()
        self.summing_up(screening, casebook, source, {})()

    def summing_up(
        self, screening: "Screening", casebook: "Casebook | None", source: Source, more: Mapping[str, Any]
    ) -> Callable[[], None]:
        """What writes the summary, the episodes and the page, as things stand now. `more` is for the summary."""
        from ocad.scoring.output import output

        summary = {**screening.summary(), **more} if self.summary else {}
        overview = screening.overview(more.get("first_lost_files", ())) if self.report else None

        def write() -> None:
            if self.summary:
                write_json(self.summary, summary)
            if casebook and self.episodes and has_verdicts(self.episodes, self._copies_verdicts):
                log.warning("%s has verdicts now, so it is not written again until it is moved.", self.episodes)
            elif casebook and self.episodes:
                with table_writer(self.episodes) as write_table:
                    write_table(output(casebook.cases().episodes, self.explain, is_located=True))
            if casebook and self.report and overview:
                from ocad.triage.page.render import write_page

                write_page(self.report, screening.trained, casebook, overview, source, self.by, self.top, self.explain)

        return write


def conclude(screening: "Screening") -> None:
    overview = screening.overview()
    say(overview.counts, sys.stderr)
    for remark in overview.remarks:
        log.warning(remark)
    if overview.drifts:
        lines = [
            "Warning: far more rows are flagged than fpr predicts. Either many are anomalies, or normal rows have "
            "drifted.",
            *(f"  {move}." for move in overview.moves[:_NAMED_MOVES]),
            overview.advice,
        ]
        say("\n".join(lines), sys.stderr)
