"""What must be kept of a stream to rank its entities and draw them: its alerts, and a little of all other rows."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ocad.features.stage import told
from ocad.scoring.scored import Scored
from ocad.triage.cases import Cases, Timeline

LATEST_ROWS, LATEST_ALERTS = 200_000, 10_000
"""The most that are kept of a stream without end."""
_MOST_NUMBERS = 1 << 22
_MOST_PARTS = 64
_BANDS = told("")


def measures_of(scored: Scored) -> pa.RecordBatch:
    """The facts `value`, `low` and `high` of each feature that has a normal band."""
    features = [name.removeprefix(_BANDS.low) for name in scored.facts if name.startswith(_BANDS.low)]
    names = [name for each in map(told, features) for name in (each.value, each.low, each.high)]
    keys = {name: scored.batch[name] for name in ("entity", "time", "row", "turn") if name in scored}
    return pa.record_batch(keys | {name: scored.facts[name] for name in names})


class Casebook:
    """If the stream `is_endless`, its oldest rows are forgotten."""

    def __init__(self, is_endless: bool = False) -> None:
        self._is_endless = is_endless
        self.forgotten = 0
        self.allowed: set[str] = set()
        """The entities that have silenced rows."""
        self._alerts: list[Scored] = []
        self._rows: list[pa.RecordBatch] = []
        self._measures: list[pa.RecordBatch] = []  # of every so many of each entity's other rows
        self._every, self._numbers = 1, 0
        self._cases: Cases | None = None

    def __call__(self, stream: Iterable[Scored]) -> Iterator[Scored]:
        for scored in stream:
            self.add(scored)
            yield scored

    @property
    def rows(self) -> int:
        return sum(map(len, self._rows))

    def __getstate__(self) -> dict[str, Any]:
        """What explains the alerts belongs to the detector."""
        return vars(self) | {"_alerts": self._with_explain(None), "_cases": None}

    def explained_by(self, explain: Callable[[Scored, int], dict[str, pa.Array]]) -> Self:
        """A copy, which another thread may read while this one grows."""
        copy = type(self)()
        vars(copy).update(vars(self), _alerts=self._with_explain(explain))
        copy._rows, copy._measures, copy.allowed = list(self._rows), list(self._measures), set(self.allowed)
        return copy

    def _with_explain(self, explain: Any) -> list[Scored]:
        return [replace(part, explain=explain) for part in self._alerts]

    def add(self, scored: Scored) -> None:
        rows = scored.batch.select(["entity", "time", "row", "surprise", "anomaly"])
        rows = rows.append_column("records", scored.cells.get(scored.keys.count or "", pa.repeat(1, len(rows))))
        if "silenced" in scored:
            if len(self.allowed) < LATEST_ROWS:
                self.allowed.update(rows["entity"].filter(scored["silenced"] == 1).unique().to_pylist())
            rows = rows.filter(scored["silenced"] == 0)
        self._rows.append(rows)
        if len(alerts := scored.alerts()) or not self._alerts:
            self._alerts.append(alerts)
        if any(name.startswith(_BANDS.low) for name in scored.facts):
            self._add_measures(measures_of(scored).filter(scored["anomaly"] == 0))
        if self._is_endless:
            self._forget_oldest()
        self._cases = None

    def _add_measures(self, measures: pa.RecordBatch) -> None:
        self._measures.append(self._thinned(measures))
        self._numbers += len(self._measures[-1]) * measures.num_columns
        while self._numbers > _MOST_NUMBERS:
            self._every *= 2
            self._keep_measures(self._thinned(pa.concat_batches(self._measures)))

    def _thinned(self, measures: pa.RecordBatch) -> pa.RecordBatch:
        return measures.filter(measures["turn"].to_numpy() % self._every == 0)

    def _keep_measures(self, measures: pa.RecordBatch) -> None:
        self._measures, self._numbers = [measures], len(measures) * measures.num_columns

    def _forget_oldest(self) -> None:
        """A quarter more may gather before they go, so that they are not copied at every step."""
        is_full = self.rows > 1.25 * LATEST_ROWS or sum(map(len, self._alerts)) > 1.25 * LATEST_ALERTS
        if not is_full and len(self._rows) < _MOST_PARTS:
            return
        rows, alerts = pa.concat_batches(self._rows), Scored.joined(self._alerts)
        numbers = rows["row"].to_numpy()
        first = max(
            [-1, *numbers[-LATEST_ROWS - 1 : -LATEST_ROWS], *alerts["row"][-LATEST_ALERTS - 1 : -LATEST_ALERTS]]
        )
        self.forgotten += int((numbers <= first).sum())
        self._rows, self._alerts = [rows.filter(numbers > first)], [alerts.take(np.flatnonzero(alerts["row"] > first))]
        if (measures := self.measures()) is not None:
            self._keep_measures(measures.filter(pc.greater(measures["row"], first)))
            if self._numbers < _MOST_NUMBERS // 4:
                self._every = max(self._every // 2, 1)

    def measures(self) -> pa.RecordBatch | None:
        """Of rows that are no alerts."""
        return pa.concat_batches(self._measures) if self._measures else None

    def cases(self) -> Cases:
        if self._cases is None:
            self._cases = Cases.of(self._timeline(), Scored.joined(self._alerts))
        return self._cases

    def _timeline(self) -> Timeline:
        rows = pa.concat_batches(self._rows)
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
