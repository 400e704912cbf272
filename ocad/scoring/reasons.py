"""The last step to the output: each alert's reasons, and a window's lines as text."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from ocad.features.windows import PLACES, START
from ocad.scoring.alerts import REASON_COLUMNS, Scored

if TYPE_CHECKING:
    from ocad.detector import Detector


def with_reasons(scored: Scored, detector: "Detector", count: int) -> pa.RecordBatch:
    """Add, for each flagged row, the columns most to blame. One that does not raise the score is never a reason."""
    if PLACES in scored.batch.schema.names:
        lines = pa.array(map(lines_text, scored.batch[PLACES].to_pylist()), pa.string())
        batch = scored.batch.drop_columns([START, PLACES]).append_column("lines", lines)
    else:
        batch = scored.batch
    flagged, numbers = np.flatnonzero(scored["anomaly"]), scored["row"]
    cells: dict[str, list[str | float | None]] = {
        f"{name}_{rank}": [None] * len(scored) for rank in range(1, count + 1) for name in REASON_COLUMNS
    }
    if count and len(flagged):
        blame = detector.blame(scored.values[:, flagged])
        for row, shares, reference in zip(flagged, blame.shares, blame.references, strict=True):
            for rank, index in enumerate(np.argsort(-shares, kind="stable")[: min(count, np.count_nonzero(shares))], 1):
                column, normal = detector.encoder.columns[index], detector.references[index, reference]
                value, normal = scored.values[index, row], normal if np.isfinite(normal) else column.fill
                if detector.stage.windows:
                    value, normal = _rounded(value), _rounded(normal)
                cells[f"reason_{rank}"][row] = column.name
                cells[f"value_{rank}"][row] = scored.texts.get((numbers[row], index)) or column.text(value)
                cells[f"normal_{rank}"][row] = column.text(normal)
                cells[f"share_{rank}"][row] = round(float(shares[index]), 4)
    reasons = [pa.array(column, REASON_COLUMNS[name.rpartition("_")[0]]) for name, column in cells.items()]
    return pa.record_batch([*batch.columns, *reasons], names=[*batch.schema.names, *cells])


def lines_text(places: Iterable[Mapping[str, Any]]) -> str:
    """`a.log:9-80; b.log:3-5`: in each file, the first and last line that has one of the records."""
    spans: dict[str, tuple[int, int]] = {}
    for place in places:
        first, last = spans.get(place["source"], (place["first"], place["last"]))
        spans[place["source"]] = min(first, place["first"]), max(last, place["last"])
    return "; ".join(f"{source}:{first}-{last}" for source, (first, last) in spans.items())


def _rounded(number: float) -> float:
    """A mean or a share has more digits than its records had."""
    return number if abs(number) >= 1e5 else float(f"{number:.6g}")
