"""Whether a graph gives the scores of the detector that it was made from."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import onnxruntime

from ocad.detector import Detector
from ocad.encoding import UNSEEN, Column
from ocad.export.graph import input_name
from ocad.tables.memory import from_memory

TOLERANCE = 1e-3
_ODD_ROWS, _MOST_ROWS = 64, 512
Columns = dict[Column, np.ndarray]


@dataclass(frozen=True)
class Difference:
    kind: str
    rows: int
    size: float
    """The largest, in deviations of the calibration scores, or of these rows' own if those are wider."""


def compare(detector: Detector, graph: bytes) -> list[Difference]:
    session, differences = onnxruntime.InferenceSession(graph, providers=["CPUExecutionProvider"]), []
    for kind, columns in _trials(detector):
        (theirs,) = session.run(["score"], {input_name(column): cells for column, cells in columns.items()})
        rows = from_memory({column.name: cells for column, cells in columns.items()})
        values = detector.encoder.read(replace(rows, decimal=detector.encoder.decimal))
        texts = [not column.is_scalar for column in columns]
        values[texts] = values[texts].clip(min=UNSEEN)  # a graph cannot see that a new text is malformed or misspelt
        ours = detector.score_values(values)
        deviation = max(float(detector.calibration.scores.std()), float(ours.std()), 1e-9)
        differences.append(
            Difference(kind, len(ours), float(np.nan_to_num(np.abs(theirs - ours), nan=np.inf).max()) / deviation)
        )
    return differences


def _trials(detector: Detector) -> Iterator[tuple[str, Columns]]:
    """The stored rows, and copies of them in which some cells are replaced."""
    generator, stored = np.random.default_rng(0), {}
    for column, values in zip(detector.encoder.columns, detector.references, strict=True):
        values = values if len(values) else np.full(1, column.fill)
        stored[column] = values if column.is_scalar else np.array([column.text(value) for value in values], object)
    yield "stored rows", stored
    for column in (column for column in stored if column.spellings):
        spelt = np.array([text for text, _ in column.spellings], object)
        for part in np.split(spelt, range(_MOST_ROWS, len(spelt), _MOST_ROWS)):
            others = {each: np.resize(cells, len(part)) for each, cells in stored.items()}
            yield f"{column.name} as training spelt it", others | {column: part}

    def with_cells(shares: list[float], texts: list[str]) -> Columns:
        """`shares` are places in a column's range. Each row has about one such cell."""
        rows, changed = generator.integers(len(next(iter(stored.values()))), size=_ODD_ROWS), {}
        for column, cells in stored.items():
            with np.errstate(over="ignore"):
                odd = column.low + np.array(shares) * (column.high - column.low or 1) if column.is_scalar else texts
            is_changed = generator.random(_ODD_ROWS) < 1.5 / len(stored)
            changed[column] = np.where(is_changed, generator.choice(np.array(odd, cells.dtype), _ODD_ROWS), cells[rows])
        return changed

    yield "gaps", with_cells([np.nan], ["", "NA", "-"])
    yield "new values and categories", with_cells([0.13, 0.71, 1.4, -0.6], ["never seen", "22", "8081", "60000"])
    yield "numbers in other spellings", with_cells([0.5], ["0443", "080", "007", "1.0", "1.50", "+2", "0x0002", "0x50"])
    yield "values beyond the range", with_cells([3.5, -2.5, 40, 1e3], ["never seen"])
    yield "huge values", with_cells([1e9, -1e30, 1e300, np.inf, -np.inf], ["never seen"])
