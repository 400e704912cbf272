"""Scored rows on their way to the output, and the columns that they get there."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa

from ocad.detector import Detector
from ocad.encoding import UNSEEN
from ocad.scoring.tally import Tally
from ocad.tables import Chunk, Role
from ocad.tables.names import find_columns, match_names

_OWN_COLUMNS = ("row", "score", "p_value", "anomaly", "source", "line", "alerts")
_REASON_COLUMNS = {"reason": pa.string(), "value": pa.string(), "normal": pa.string(), "share": pa.float64()}


@dataclass(frozen=True)
class Scored:
    batch: pa.RecordBatch
    """The output's columns, but for the reasons."""
    values: np.ndarray
    """(columns, rows), as `Encoder.read` returns them."""
    unseen: Mapping[tuple[int, int], str]
    """The text of each unseen category in a flagged row, by `row` and column."""

    def __len__(self) -> int:
        return self.batch.num_rows

    def __getitem__(self, name: str) -> np.ndarray:
        return np.asarray(self.batch[name].to_numpy(zero_copy_only=False))

    def take(self, rows: np.ndarray) -> Self:
        batch = self.batch.take(rows)
        left = set(batch["row"].to_pylist()) if self.unseen else set()
        unseen = {cell: text for cell, text in self.unseen.items() if cell[0] in left}
        return replace(self, batch=batch, values=self.values[:, rows], unseen=unseen)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        columns = zip(*(part.batch.columns for part in parts), strict=True)
        batch = pa.record_batch([pa.concat_arrays(pieces) for pieces in columns], schema=parts[0].batch.schema)
        unseen = {cell: text for part in parts for cell, text in part.unseen.items()}
        return cls(batch, np.hstack([part.values for part in parts]), unseen)


def output_name(name: str) -> str:
    """A kept column must not take the name of one of ours."""
    stem, _, number = name.rpartition("_")
    return f"input_{name}" if name in _OWN_COLUMNS or (stem in _REASON_COLUMNS and number.isdigit()) else name


def score_stream(
    detector: Detector, chunks: Iterable[Chunk], tally: Tally, keep: Sequence[str], located: bool
) -> Iterator[Scored]:
    """Score each chunk. Columns that say who and when are kept beside those in `keep`.

    There is always a first result, so that an input with no rows still gets a header.
    """
    kept: list[str] | None = None
    header, present = None, {}
    for chunk, values in detector.encoder.values(chunks):
        if header != (chunk.source, chunk.names):
            header = (chunk.source, chunk.names)
            present = {name: name for name in chunk.names} | detector.encoder.match(chunk)
            if kept is None:
                roles: Mapping[str, Role] = {**chunk.declared, **detector.encoder.roles}
                carried = [name for name, role in roles.items() if role.is_carried and name in present]
                asked = find_columns("keep or by", keep, list(present), chunk.source)
                kept = list(keep) + [name for name in carried if present[name] not in {present[a] for a in asked}]
            present |= {name: present[found] for name, found in match_names(kept, present).items()}
        scores = detector.score_values(values)
        named = chunk.renamed({name: present.get(name, name) for name in (*(kept or ()), *detector.encoder.names)})
        yield _scored(detector, named, values, scores, tally.rows, kept or [], located)
        tally.add(values, scores)
    if kept is None:
        nothing = Chunk(pa.record_batch({name: pa.array([], pa.string()) for name in keep}), "", np.empty(0, int))
        yield _scored(detector, nothing, np.empty((len(detector.encoder.columns), 0)), np.empty(0), 0, keep, located)


def _scored(
    detector: Detector,
    chunk: Chunk,
    values: np.ndarray,
    scores: np.ndarray,
    first: int,
    kept: Sequence[str],
    located: bool,
) -> Scored:
    flags = detector.calibration.flags(scores)
    columns = {
        "row": first + np.arange(len(scores)),
        "score": scores,
        "p_value": detector.calibration.p_values(scores),
        "anomaly": flags.astype(np.int8),
    }
    if located:
        columns |= {"source": pa.repeat(chunk.source, len(scores)), "line": chunk.lines}
    columns |= {output_name(name): chunk.text(name) for name in kept}
    unseen: dict[tuple[int, int], str] = {}
    for index in detector.encoder.blocks:
        if len(rows := np.flatnonzero(flags & (values[index] == UNSEEN))):
            texts = chunk.text(detector.encoder.columns[index].name).take(rows).fill_null("").to_pylist()
            unseen |= {(first + int(row), index): text for row, text in zip(rows, texts, strict=True)}
    return Scored(pa.record_batch(columns), values, unseen)


def with_reasons(scored: Scored, detector: Detector, count: int) -> pa.RecordBatch:
    """Add, for each flagged row, the columns most to blame. One that does not raise the score is never a reason."""
    flagged, numbers = np.flatnonzero(scored["anomaly"]), scored["row"]
    cells: dict[str, list[str | float | None]] = {
        f"{name}_{rank}": [None] * len(scored) for rank in range(1, count + 1) for name in _REASON_COLUMNS
    }
    if count and len(flagged):
        blame = detector.blame(scored.values[:, flagged])
        for row, shares, reference in zip(flagged, blame.shares, blame.references, strict=True):
            for rank, index in enumerate(np.argsort(-shares, kind="stable")[: min(count, np.count_nonzero(shares))], 1):
                column, normal = detector.encoder.columns[index], detector.references[index, reference]
                cells[f"reason_{rank}"][row] = column.name
                text = scored.unseen.get((numbers[row], index)) or column.text(scored.values[index, row])
                cells[f"value_{rank}"][row] = text
                cells[f"normal_{rank}"][row] = column.text(normal if np.isfinite(normal) else column.fill)
                cells[f"share_{rank}"][row] = round(float(shares[index]), 4)
    reasons = [pa.array(column, _REASON_COLUMNS[name.rpartition("_")[0]]) for name, column in cells.items()]
    return pa.record_batch([*scored.batch.columns, *reasons], names=[*scored.batch.schema.names, *cells])
