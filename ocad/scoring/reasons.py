"""An alert's reasons, as text."""

from typing import Any

import numpy as np
import pyarrow as pa

from ocad.encoding import UNSEEN, Encoder
from ocad.features.context import AGAINST_USUAL
from ocad.features.stage import told
from ocad.scoring.expectation import expected
from ocad.scoring.scored import Scored
from ocad.scoring.trained import Trained
from ocad.tables import Chunk
from ocad.tables.cells import number_text

_LONGEST_EXAMPLE = 120
REASON_COLUMNS = {"reason": pa.string(), "value": pa.string(), "normal": pa.string(), "share": pa.float64()}


def reasons(trained: Trained, scored: Scored, count: int) -> dict[str, pa.Array]:
    """For each flagged row, the columns most to blame. One that does not raise the score is never a reason."""
    flagged, numbers = np.flatnonzero(scored["anomaly"]), scored["row"]
    names = [f"{name}_{rank}" for rank in range(1, count + 1) for name in REASON_COLUMNS]
    cells: dict[str, list[Any]] = {name: [None] * len(scored) for name in names}
    if count and len(flagged):
        values = scored.values[:, flagged]
        blame = trained.blame(values)
        worst = np.argsort(-blame.shares, axis=1, kind="stable")[:, :count]
        alerts, ranks = np.take_along_axis(blame.shares, worst, axis=1).nonzero()
        blamed = worst[alerts, ranks]
        normals = _normal_values(trained, values[:, alerts], blamed, blame.references[alerts])
        for alert, rank, index, normal in zip(alerts, ranks + 1, blamed, normals, strict=True):
            row, column, value = flagged[alert], trained.encoder.columns[index], values[index, alert]
            if not np.isfinite(normal):
                normal = column.fill
            if scored.keys.count or scored.facts:
                value, normal = _rounded(value), _rounded(normal)
            said = column.name, scored.texts.get((numbers[row], index)) or column.text(value), column.text(normal)
            for name, text in zip(REASON_COLUMNS, _in_own_terms(scored, row, *said), strict=False):
                cells[f"{name}_{rank}"][row] = text
            cells[f"share_{rank}"][row] = round(float(blame.shares[alert, index]), 4)
    return {name: pa.array(column, REASON_COLUMNS[name.rpartition("_")[0]]) for name, column in cells.items()}


def _in_own_terms(scored: Scored, row: int, feature: str, value: str, normal: str) -> tuple[str, str, str]:
    """A feature that is a distance from the usual is told as its measure, in the records' own units."""
    names, facts = told(feature), scored.facts
    if names.value in facts:
        feature = facts[names.reason][row].as_py() if names.reason in facts else feature.removesuffix(AGAINST_USUAL)
        value, normal = (number_text(_rounded(facts[name][row].as_py())) for name in (names.value, names.usual))
    examples = facts.get(told(feature).example)
    if examples is not None and (example := examples[row].as_py()):
        value += f" (mostly {example})" if scored.keys.count else f" ({example[:_LONGEST_EXAMPLE]})"
    return feature, value, normal


def _normal_values(trained: Trained, rows: np.ndarray, blamed: np.ndarray, references: np.ndarray) -> np.ndarray:
    """For one column of each row: what a cell classifier expects there, or else what the reference row holds."""
    normals: np.ndarray = trained.references[blamed, references]
    if trained.expects_values:
        for index in np.unique(blamed):
            these = blamed == index
            normals[these] = expected(rows[:, these], index, trained.references, trained.encoder, trained.scorer)
    return normals


def telling_texts(
    encoder: Encoder, chunk: Chunk, values: np.ndarray, flagged: np.ndarray, numbers: np.ndarray
) -> dict[tuple[int, int], str]:
    """`Scored.texts`."""
    texts: dict[tuple[int, int], str] = {}
    if not len(flagged):
        return texts
    for index, column in enumerate(encoder.columns):
        if not column.is_scalar:
            rows = flagged if column.kind == "port" else flagged[values[index, flagged] == UNSEEN]
            cells = chunk.text(column.name).take(rows).fill_null("").to_pylist()
            texts |= {(int(numbers[row]), index): text for row, text in zip(rows, cells, strict=True)}
    return texts


def _rounded(number: float) -> float:
    """A mean or a share has more digits than its records had."""
    return number if abs(number) >= 1e5 else float(f"{number:.6g}")
