"""Scored rows on their way to the output, and the columns that they get there."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ocad.encoding import UNSEEN
from ocad.features.summaries import HIDDEN, RECORDS, example_of
from ocad.features.windows import PLACES, START
from ocad.scoring.allowed import Allowed
from ocad.scoring.tally import Tally
from ocad.tables import Chunk, Role
from ocad.tables.names import find_columns, match_names
from ocad.threads import in_threads

if TYPE_CHECKING:
    from ocad.detector import Detector

REASON_COLUMNS = {"reason": pa.string(), "value": pa.string(), "normal": pa.string(), "share": pa.float64()}
_SCORE_COLUMNS = ("row", "score", "p_value", "anomaly", "alerts")
_OF_ROWS, _OF_WINDOWS = ("source", "line"), ("lines", "priority", "windows", "episodes")


@dataclass(frozen=True)
class Scored:
    batch: pa.RecordBatch
    """The output's columns, but for the reasons. Windows that are located also have `START` and `PLACES`."""
    values: np.ndarray
    """(columns, rows), as `Encoder.read` returns them."""
    texts: Mapping[tuple[int, int], str]
    """What a flagged row's number does not tell, by `row` and column: a new category, a port, what a count is of."""

    def __len__(self) -> int:
        return self.batch.num_rows

    def __getitem__(self, name: str) -> np.ndarray:
        return np.asarray(self.batch[name].to_numpy(zero_copy_only=False))

    def take(self, rows: np.ndarray) -> Self:
        batch = self.batch.take(rows)
        left = set(batch["row"].to_pylist()) if self.texts else set()
        texts = {cell: text for cell, text in self.texts.items() if cell[0] in left}
        return replace(self, batch=batch, values=self.values[:, rows], texts=texts)

    def with_columns(self, columns: Mapping[str, Any]) -> Self:
        present = dict(zip(self.batch.schema.names, self.batch.columns, strict=True))
        return replace(self, batch=pa.record_batch(present | dict(columns)))

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        texts = {cell: text for part in parts for cell, text in part.texts.items()}
        return cls(pa.concat_batches([part.batch for part in parts]), np.hstack([part.values for part in parts]), texts)


def output_name(name: str, is_window: bool = False) -> str:
    """A kept column must not take the name of one of ours."""
    stem, _, number = name.rpartition("_")
    is_ours = name in (*_SCORE_COLUMNS, *(_OF_WINDOWS if is_window else _OF_ROWS))
    return f"input_{name}" if is_ours or (stem in REASON_COLUMNS and number.isdigit()) else name


def score_stream(
    detector: "Detector",
    chunks: Iterable[Chunk],
    tally: Tally,
    keep: Sequence[str] = (),
    located: bool = False,
    allowed: Allowed | None = None,
    threads: int = 0,
) -> Iterator[Scored]:
    """Score each chunk. Columns that say who and when are kept beside those in `keep`.

    There is always a first result, so that an input with no rows still gets a header.
    """

    def score(read: Callable[[], tuple[Chunk, np.ndarray]]) -> tuple[Chunk, np.ndarray, np.ndarray]:
        chunk, values = read()
        return chunk, values, detector.score_values(values)

    tasks = (partial(score, read) if read else None for read in detector.encoder.readings(chunks))
    kept: list[str] | None = None
    header, present = None, {}
    for chunk, values, scores in filter(None, in_threads(tasks, threads)):
        if header != (chunk.source, chunk.names):
            header = (chunk.source, chunk.names)
            present = {name: name for name in chunk.names} | detector.encoder.match(chunk)
            kept = _kept(detector, keep, present, chunk) if kept is None else kept
            present |= {name: present[found] for name, found in match_names(kept, present).items()}
        kept = kept or []
        is_silenced = allowed.covers(chunk.renamed(present)) if allowed else None
        names = (*kept, *detector.encoder.names, *(name for name in present if name.startswith(HIDDEN)))
        named = chunk.renamed({name: present.get(name, name) for name in names})
        first = tally.rows
        tally.add(values, scores, is_silenced)
        yield _scored(detector, named, values, scores, first, kept, located, is_silenced)
    if kept is None:
        yield _nothing(detector, keep, located, np.zeros(0, bool) if allowed else None)


def _kept(detector: "Detector", keep: Sequence[str], present: Mapping[str, str], chunk: Chunk) -> list[str]:
    roles: Mapping[str, Role] = {**chunk.declared, **detector.encoder.roles}
    carried = [name for name, role in roles.items() if role.is_carried and name in present]
    if detector.stage.windows and RECORDS not in carried:
        carried.append(RECORDS)
    choices = [name for name in present if not name.startswith(HIDDEN)]
    asked = {present[name] for name in find_columns("keep or by", keep, choices, chunk.source)}
    return [*keep, *(name for name in carried if present[name] not in asked)]


def _nothing(detector: "Detector", keep: Sequence[str], located: bool, is_silenced: np.ndarray | None) -> Scored:
    if detector.stage.windows:
        carried = [name for name, role in detector.encoder.roles.items() if role.is_carried]
        keep = list(dict.fromkeys([*keep, *carried, RECORDS]))
    columns = {name: pa.array([], pa.string()) for name in keep}
    if detector.stage.windows:
        place = pa.struct({"source": pa.string(), "first": pa.int64(), "last": pa.int64()})
        columns |= {START: pa.array([], pa.int64()), PLACES: pa.array([], pa.list_(place))}
    chunk, values = Chunk(pa.record_batch(columns), "", np.empty(0, int)), np.empty((len(detector.encoder.columns), 0))
    return _scored(detector, chunk, values, np.empty(0), 0, keep, located, is_silenced)


def _scored(
    detector: "Detector",
    chunk: Chunk,
    values: np.ndarray,
    scores: np.ndarray,
    first: int,
    kept: Sequence[str],
    located: bool,
    is_silenced: np.ndarray | None,
) -> Scored:
    flags, is_window = detector.calibration.flags(scores), bool(detector.stage.windows)
    columns = {
        "row": first + np.arange(len(scores)),
        "score": scores,
        "p_value": detector.calibration.p_values(scores),
        "anomaly": flags.astype(np.int8),
    }
    if is_silenced is not None:
        columns |= {"anomaly": (flags & ~is_silenced).astype(np.int8), "silenced": is_silenced.astype(np.int8)}
    if located and is_window:
        source, line, _ = pc.list_element(chunk.batch[PLACES], 0).flatten()
        columns |= {"source": source, "line": line, START: chunk.batch[START], PLACES: chunk.batch[PLACES]}
    elif located:
        columns |= {"source": pa.repeat(chunk.source, len(scores)), "line": chunk.lines}
    columns |= {output_name(name, is_window): chunk.text(name) for name in kept}
    if is_window and RECORDS in kept:
        columns[RECORDS] = chunk.batch[RECORDS].cast(pa.int64())
    return Scored(pa.record_batch(columns), values, _texts(detector, chunk, values, np.flatnonzero(flags), first))


def _texts(
    detector: "Detector", chunk: Chunk, values: np.ndarray, flagged: np.ndarray, first: int
) -> dict[tuple[int, int], str]:
    texts, present = {}, set(chunk.names)
    for index, column in enumerate(detector.encoder.columns if len(flagged) else ()):
        if example_of(column.name) in present:
            for row, example in zip(
                flagged, chunk.text(example_of(column.name)).take(flagged).to_pylist(), strict=True
            ):
                if example:
                    texts[first + int(row), index] = f"{column.text(values[index, row])} (mostly {example})"
        elif not column.is_scalar:
            rows = flagged if column.kind == "port" else flagged[values[index, flagged] == UNSEEN]
            cells = chunk.text(column.name).take(rows).fill_null("").to_pylist()
            texts |= {(first + int(row), index): text for row, text in zip(rows, cells, strict=True)}
    return texts
