"""The entries that a page shows in full."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ocad.features.stage import RECORDS
from ocad.features.times.clock import SECOND
from ocad.scoring.trained import Trained
from ocad.triage.casebook import band_columns, measures_of
from ocad.triage.page.charts import BandPlot, Bars, course, timelines
from ocad.triage.page.command import Source, entity_text
from ocad.triage.page.findings import Finding, findings
from ocad.triage.page.outline import Outline
from ocad.triage.page.records import Record, examples, short, targets
from ocad.triage.wording import counted, moment, rounded, span

_DETAILED_OF_AN_ENTRY, _MOST_DETAILED, _MOST_PLOTTED = 3, 500, 40
_MOST_LISTED = 3000
_FEWEST_POINTS = 8
_AROUND = 20  # rows that are plotted on each side of a short episode


@dataclass(frozen=True)
class Part:
    heading: str
    findings: Sequence[Finding]
    courses: Sequence[BandPlot] = ()
    records: Sequence[Record] = ()
    command: str = ""


@dataclass(frozen=True)
class Entry:
    title: str
    figure: str
    """What it is ranked by."""
    sentence: str
    timeline: Bars | None
    parts: list[Part]
    unlisted: int
    command: str
    """For all records of an entity."""


@dataclass(frozen=True)
class Entries:
    """`shown` is how many there are, and `reasons` the most for each part."""

    trained: Trained
    outline: Outline
    measures: pa.RecordBatch | None
    source: Source
    by: Sequence[str]
    shown: int
    reasons: int

    @cached_property
    def _detailed(self) -> list[int]:
        """Each entry's worst part comes before any entry's second."""
        parts = [self.outline.parts(entry) for entry in range(self.shown)]
        return [each[at] for at in range(_DETAILED_OF_AN_ENTRY) for each in parts if at < len(each)][:_MOST_DETAILED]

    @cached_property
    def findings(self) -> list[list[Finding]]:
        return findings(self.trained, self.outline, set(self._detailed), self.reasons)

    @cached_property
    def titles(self) -> list[str]:
        """Of all entries, shown or not."""
        outline = self.outline
        if outline.kind == "entity":
            return list(map(entity_text, outline.cases.timeline.names.take(outline.owners).to_pylist()))
        if outline.kind == "episode":
            return [span(start, end, self.trained.time_zone).capitalize() for start, end in outline.spans.tolist()]
        rows = outline.alerts.take(outline.worst)
        cells = {name: column.to_pylist() for name, column in rows.cells.items()}
        return [
            ", ".join(
                [f"Line {line}", *(f"{name} {short(str(each[row]))}" for name, each in cells.items() if each[row])]
            )
            for row, line in enumerate(rows["line"].tolist())
        ]

    def all(self) -> list[Entry]:
        outline, listed = self.outline, 0
        bars: Sequence[Bars | None] = [None] * self.shown
        if outline.kind == "entity" and outline.has_time:
            owners = outline.owners[: self.shown].tolist()
            bars = timelines(outline.cases.timeline, owners, outline.alerts.grain.length or 1, self.trained.time_zone)
        entries = []
        for entry, timeline in enumerate(bars):
            parts = outline.parts(entry)
            shown = parts[: max(_MOST_LISTED - listed, _DETAILED_OF_AN_ENTRY)]
            listed += len(shown)
            told_of = self.titles[entry], self._figure(entry), self._sentence(entry)
            command = self.command(self._whose(entry)) if outline.kind == "entity" else ""
            entries.append(Entry(*told_of, timeline, list(map(self._part, shown)), len(parts) - len(shown), command))
        return entries

    def _figure(self, entry: int) -> str:
        outline, first = self.outline, self.outline.first_parts[entry]
        if outline.kind == "entity" and outline.alerts.grain.is_summary:
            leader = outline.cases.members[outline.worst[first]]
            return f"priority {outline.cases.episodes.batch['priority'][leader].as_py():.1f}"
        return f"score {rounded(outline.alerts.batch['score'][outline.worst[first]].as_py())}"

    def _sentence(self, entry: int) -> str:
        outline, parts, timeline = self.outline, self.outline.parts(entry), self.outline.cases.timeline
        if outline.kind == "row":
            return ""
        alerts, is_own = outline.alerts.take(outline.members(parts)), timeline.entities == outline.owners[entry]
        spans = outline.spans[parts.start : parts.stop]
        is_spanned = outline.kind == "entity" and outline.has_time
        when = f" {span(spans.min(), spans.max(), self.trained.time_zone)}" if is_spanned else ""
        episodes = f", in {len(parts):,} episodes" if len(parts) > 1 else ""
        if not alerts.grain.is_summary:
            among = f" among its {counted(is_own.sum(), 'row')}" if outline.kind == "entity" else ""
            return f"{counted(len(alerts), 'alert')}{among}{when}{episodes}."
        flagged, whole = pc.sum(alerts.cells[RECORDS]).as_py(), timeline.records[is_own].sum()
        amount = counted(flagged, "record")
        if outline.kind == "entity" and flagged < whole:
            amount = f"{flagged:,} of its {counted(whole, 'record')}"
        what = ", ".join([amount + when, *targets(self.trained, alerts)])
        return f"{what}. {counted(len(alerts), 'window')} flagged{episodes}." if outline.has_time else f"{what}."

    def _part(self, part: int) -> Part:
        outline, (start, end) = self.outline, self.outline.spans[part].tolist()
        heading = ""
        if outline.kind == "entity" and outline.has_time:
            heading = f"{counted(outline.sizes[part], 'alert')} {span(start, end, self.trained.time_zone)}"
        found = self.findings[part] if part < len(self.findings) else []
        if part not in self._detailed:
            return Part(heading, found, command=self._command(part))
        alerts = outline.alerts.take(outline.members(range(part, part + 1)))
        courses = self._courses(part, found) if part in self._detailed[:_MOST_PLOTTED] else []
        blamed = {self.trained.stage.feature(each.feature).column for each in found}
        return Part(heading, found, courses, examples(self.trained, alerts, blamed), self._command(part))

    def command(self, selection: Sequence[str]) -> str:
        is_own_entity = self.outline.kind != "entity" or list(self.by) == list(self.outline.alerts.grain.entity)
        return self.source.command([*([] if is_own_entity else [f"by=[{','.join(self.by)}]"]), *selection])

    def _whose(self, entry: int) -> list[str]:
        return [f"entity={self.titles[entry]}"] if self.outline.kind == "entity" else []

    def _command(self, part: int) -> str:
        """For the records of an episode."""
        outline, (start, end) = self.outline, self.outline.spans[part].tolist()
        if not outline.has_time:
            return ""
        if not outline.alerts.grain.length:
            start, end = start // SECOND * SECOND, (end // SECOND + 1) * SECOND
        first, last = (moment(time, self.trained.time_zone).isoformat() for time in (start, end))
        return self.command([*self._whose(outline.entry_of[part]), f"start={first}", f"end={last}"])

    @cached_property
    def _all_measures(self) -> pa.RecordBatch:
        return pa.concat_batches([self.measures, measures_of(self.outline.alerts)])

    def _courses(self, part: int, found: Sequence[Finding]) -> list[BandPlot]:
        """What was blamed, from before the episode until after it."""
        if self.measures is None:
            return []
        outline, episode = self.outline, self.outline.spans[part]
        own = self._all_measures.filter(pc.field("entity") == outline.alerts.batch["entity"][outline.worst[part]])
        own = own.sort_by("time")
        first, last = np.searchsorted(own["time"].to_numpy(), episode).tolist()
        margin = max((last - first) // 2, _AROUND)
        own, courses = own[max(first - margin, 0) : last + margin + 1], []
        for measure in (self.trained.stage.feature(each.feature).measure for each in found):
            names = band_columns(measure)
            if set(names) <= set(own.schema.names):
                figures = np.array([own[name].to_numpy(zero_copy_only=False) for name in names])
                is_known = np.isfinite(figures).all(axis=0)
                if is_known.sum() >= _FEWEST_POINTS:
                    times = own["time"].to_numpy()[is_known]
                    courses.append(course(measure, times, figures[:, is_known], episode, self.trained.time_zone))
        return courses
