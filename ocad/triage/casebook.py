"""What must be kept of a stream to rank its entities and draw them: its alerts, and a little of all other rows."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ocad.features.stage import RECORDS
from ocad.scoring.scored import Scored
from ocad.triage.cases import Cases, Timeline

LATEST_ROWS, LATEST_ALERTS = 200_000, 10_000
"""The most that are kept of a stream without end."""
_MOST_NUMBERS = 1 << 22
_MOST_PARTS = 64


def band_columns(measure: str) -> list[str]:
    return [f"{part} of {measure}" for part in ("value", "low", "high")]


def measures_of(scored: Scored) -> pa.RecordBatch:
    """Whose each row is and when, and the `band_columns` of each measure that has a normal band."""
    columns = {name: scored.batch[name] for name in ("entity", "time", "row", "turn") if name in scored}
    for measure, told in scored.facts.told.items():
        if told.low is not None:
            columns |= zip(band_columns(measure), (told.value, told.low, told.high), strict=True)
    return pa.record_batch(columns)


@dataclass
class Casebook:
    is_endless: bool = False
    """If so, the stream's oldest rows are forgotten."""
    forgotten: int = 0
    allowed: set[str] = field(default_factory=set)
    """The entities that have silenced rows."""
    alert_parts: list[Scored] = field(default_factory=list)
    row_parts: list[pa.RecordBatch] = field(default_factory=list)
    measure_parts: list[pa.RecordBatch] = field(default_factory=list)
    every: int = 1
    """Measures are kept of every so many of each entity's other rows."""
    numbers: int = 0
    """How many those are."""
    _cases: Cases | None = field(default=None, init=False)

    @property
    def rows(self) -> int:
        return sum(map(len, self.row_parts))

    def explained_by(self, explain: Callable[[Scored, int], dict[str, pa.Array]]) -> Self:
        """A copy, which another thread may read while this one grows."""
        return replace(
            self,
            allowed=set(self.allowed),
            alert_parts=[replace(part, explain=explain) for part in self.alert_parts],
            row_parts=list(self.row_parts),
            measure_parts=list(self.measure_parts),
        )

    def add(self, scored: Scored) -> None:
        rows = scored.batch.select(["entity", "time", "row", "surprise", "anomaly"])
        records = scored.cells.get(RECORDS) if scored.grain.is_summary else None
        rows = rows.append_column("records", pa.repeat(1, len(rows)) if records is None else records)
        if "silenced" in scored:
            if len(self.allowed) < LATEST_ROWS:
                self.allowed.update(rows["entity"].filter(scored["silenced"] == 1).unique().to_pylist())
            rows = rows.filter(scored["silenced"] == 0)
        self.row_parts.append(rows)
        if len(alerts := scored.alerts()) or not self.alert_parts:
            self.alert_parts.append(alerts)
        if any(told.low is not None for told in scored.facts.told.values()):
            self._add_measures(measures_of(scored).filter(scored["anomaly"] == 0))
        if self.is_endless:
            self._forget_oldest()
        self._cases = None

    def _add_measures(self, measures: pa.RecordBatch) -> None:
        self.measure_parts.append(self._thinned(measures))
        self.numbers += len(self.measure_parts[-1]) * measures.num_columns
        while self.numbers > _MOST_NUMBERS:
            self.every *= 2
            self._keep_measures(self._thinned(pa.concat_batches(self.measure_parts)))

    def _thinned(self, measures: pa.RecordBatch) -> pa.RecordBatch:
        return measures.filter(measures["turn"].to_numpy() % self.every == 0)

    def _keep_measures(self, measures: pa.RecordBatch) -> None:
        self.measure_parts, self.numbers = [measures], len(measures) * measures.num_columns

    def _forget_oldest(self) -> None:
        """A quarter more may gather before they go, so that they are not copied at every step."""
        is_full = self.rows > 1.25 * LATEST_ROWS or sum(map(len, self.alert_parts)) > 1.25 * LATEST_ALERTS
        if not is_full and len(self.row_parts) < _MOST_PARTS:
            return
        rows, alerts = pa.concat_batches(self.row_parts), Scored.joined(self.alert_parts)
        numbers = rows["row"].to_numpy()
        first = max(
            [-1, *numbers[-LATEST_ROWS - 1 : -LATEST_ROWS], *alerts["row"][-LATEST_ALERTS - 1 : -LATEST_ALERTS]]
        )
        self.forgotten += int((numbers <= first).sum())
        self.row_parts = [rows.filter(numbers > first)]
        self.alert_parts = [alerts.take(np.flatnonzero(alerts["row"] > first))]
        if (measures := self.measures()) is not None:
            self._keep_measures(measures.filter(pc.greater(measures["row"], first)))
            if self.numbers < _MOST_NUMBERS // 4:
                self.every = max(self.every // 2, 1)

    def measures(self) -> pa.RecordBatch | None:
        """Of rows that are no alerts."""
        return pa.concat_batches(self.measure_parts) if self.measure_parts else None

    def cases(self) -> Cases:
        if self._cases is None:
            self._cases = Cases.of(self._timeline(), Scored.joined(self.alert_parts))
        return self._cases

    def _timeline(self) -> Timeline:
        rows = pa.concat_batches(self.row_parts)
        has_clock, entities = not rows["time"].null_count, rows["entity"].dictionary_encode()
        return Timeline(
            entities.indices.to_numpy(),
            rows["time" if has_clock else "row"].to_numpy(),
            has_clock,
            rows["surprise"].to_numpy(),
            rows["anomaly"].to_numpy() == 1,
            rows["records"].to_numpy(),
            entities.dictionary,
        )
