"""An alert's reasons, as text."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ocad.encoding import UNSEEN, Encoder
from ocad.errors import quoted
from ocad.features.feature import Feature, Kind
from ocad.features.stage import Stage
from ocad.features.windows import Windows
from ocad.masking import is_secret, masked
from ocad.scoring.expected import expected
from ocad.scoring.scored import Scored
from ocad.scoring.trained import Trained
from ocad.tables import Chunk
from ocad.tables.cells import are_strays, number_text

_LONGEST_EXAMPLE = 120
REASON_COLUMNS = {"reason": pa.string(), "value": pa.string(), "normal": pa.string(), "share": pa.float64()}


class Reason(NamedTuple):
    feature: str
    name: str
    """What the records would call it."""
    value: str
    normal: str
    example: str
    """The text that the value is about, or that a count is mostly of."""
    share: float


def reasons(trained: Trained, scored: Scored, count: int) -> dict[str, pa.Array]:
    """As the columns of an output."""
    names = [f"{name}_{rank}" for rank in range(1, count + 1) for name in REASON_COLUMNS]
    cells: dict[str, list[Any]] = {name: [None] * len(scored) for name in names}
    for row, found in reasons_by_row(trained, scored, count).items():
        for rank, reason in enumerate(found, 1):
            value = reason.value
            if reason.example:
                value += f" (mostly {reason.example})" if scored.grain.is_summary else f" ({reason.example})"
            for name, cell in zip(REASON_COLUMNS, (reason.name, value, reason.normal, reason.share), strict=True):
                cells[f"{name}_{rank}"][row] = cell
    return {name: pa.array(column, REASON_COLUMNS[name.rpartition("_")[0]]) for name, column in cells.items()}


def reasons_by_row(trained: Trained, scored: Scored, count: int) -> dict[int, list[Reason]]:
    """For each flagged row, the columns most to blame. One that does not raise the score is never a reason."""
    flagged, numbers = np.flatnonzero(scored["anomaly"]), scored["row"]
    found: dict[int, list[Reason]] = {}
    if not count or not len(flagged):
        return found
    values = scored.values[:, flagged]
    blame = trained.blame(values)
    worst = np.argsort(-blame.shares, axis=1, kind="stable")[:, :count]
    alerts, ranks = np.take_along_axis(blame.shares, worst, axis=1).nonzero()
    blamed = worst[alerts, ranks]
    texts = [scored.texts.get(cell, "") for cell in zip(numbers[flagged[alerts]], blamed, strict=True)]
    normals = _normal_values(trained, values, alerts, blamed, texts, blame.references[alerts])
    for alert, index, text, normal in zip(alerts, blamed, texts, normals, strict=True):
        row, column, value = int(flagged[alert]), trained.encoder.columns[index], values[index, alert]
        if not np.isfinite(normal):
            normal = column.fill
        if scored.grain.is_summary or scored.facts.told or scored.facts.examples:
            value, normal = _rounded(value), _rounded(normal)
        said = text or column.text(value), column.text(normal)
        reason = Reason(column.name, column.name, *said, "", round(float(blame.shares[alert, index]), 4))
        found.setdefault(row, []).append(_in_own_terms(trained.stage, scored, row, reason))
    return found


def _in_own_terms(stage: Stage, scored: Scored, row: int, reason: Reason) -> Reason:
    """A feature that is a distance from the usual is told as its measure, in the records' own units."""
    feature = stage.feature(reason.feature)
    if feature.kind is Kind.NOVELTY:
        return _of_novelty(stage, scored, row, reason)
    if told := scored.facts.told.get(feature.title):
        name = feature.title if told.name is None else told.name[row].as_py()
        value, normal = (number_text(_rounded(each[row].as_py())) for each in (told.value, told.usual))
        reason = reason._replace(name=name, value=value, normal=normal)
    examples = scored.facts.examples.get(feature.title)
    if examples is not None and (example := examples[row].as_py()):
        example = masked(example, _column_of_example(stage, stage.feature(feature.title)))
        return reason._replace(example=example if scored.grain.is_summary else example[:_LONGEST_EXAMPLE])
    return reason


def _of_novelty(stage: Stage, scored: Scored, row: int, reason: Reason) -> Reason:
    """Such as `first CreateAccessKey for ana, in 4,210 records`."""
    column, told = stage.feature(reason.feature).column, scored.facts.told[reason.feature]
    value, times, records = (
        each[row].as_py() for each in (scored.facts.examples[reason.feature], told.value, told.usual)
    )
    what = f"kind of {column}" if column in stage.without_context().kinds else column
    if value is None:
        return reason._replace(name=what, value="", normal="")
    entity = ", ".join(filter(None, (scored.cells[name][row].as_py() for name in scored.grain.entity)))
    said = quoted(value, _LONGEST_EXAMPLE, column) if " " in value else masked(value, column)[:_LONGEST_EXAMPLE]
    said += f" for {entity}" if entity else ""
    if not times:
        return reason._replace(name=f"first {what}", value=f"first {said}, in {records + 1:,} records", normal="")
    earlier = f"{times:,} {'window' if scored.grain.is_summary else 'time'}{'s' if times > 1 else ''}"
    return reason._replace(
        name=f"rare {what}", value=f"{said}, only {earlier} before in {records:,} records", normal=""
    )


def _column_of_example(stage: Stage, feature: Feature) -> str:
    """A peer is told by several columns together, and is a secret if any of them is."""
    windows = stage.without_context()
    if feature.kind is Kind.SLOW_COUNT and isinstance(windows, Windows) and windows.slow:
        return next(filter(is_secret, windows.slow.peer), "")
    return feature.column


def _normal_values(
    trained: Trained, values: np.ndarray, rows: np.ndarray, blamed: np.ndarray, texts: list[str], references: np.ndarray
) -> np.ndarray:
    """For each of these cells: what a cell classifier expects there, or else what the reference row holds."""
    if not trained.expects_values:
        return np.asarray(trained.references[blamed, references])
    columns = [trained.encoder.columns[index] for index in blamed]
    cells = zip(texts, columns, values[blamed, rows], strict=True)
    written = [text or ("" if column.is_scalar else column.text(value)) for text, column, value in cells]
    normals, are_sure = expected(trained, values, rows, blamed, written, is_quick=True)
    is_key = [
        column.name in trained.encoder.keys for column in columns
    ]  # no date or identifier is likelier than the next
    return np.where(np.array(is_key, bool) & ~are_sure, UNSEEN, normals)


def telling_texts(
    encoder: Encoder, chunk: Chunk, values: np.ndarray, flagged: np.ndarray, numbers: np.ndarray
) -> dict[tuple[int, int], str]:
    """`Scored.texts`."""
    texts: dict[tuple[int, int], str] = {}
    if not len(flagged):
        return texts
    for index, column in enumerate(encoder.columns):
        own = values[index, flagged]
        rows = flagged[are_strays(own) if column.is_scalar else (own <= UNSEEN) | (column.kind == "port")]
        if len(rows) and column.name in chunk.names:
            cells = [masked(cell or "", column.name) for cell in chunk.text(column.name).take(rows).to_pylist()]
            texts |= {(int(numbers[row]), index): text for row, text in zip(rows, cells, strict=True)}
    return texts


def _rounded(number: float) -> float:
    """A mean or a share has more digits than its records had."""
    return number if abs(number) >= 1e5 else float(f"{number:.6g}")
