"""The worst alerts of a stream, alone or one for each group. Memory grows with the list, not with the stream."""

from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ocad.scoring.alerts import Scored, output_name

_HELD_VALUES = 1 << 21


def shortlist(stream: Iterable[Scored], top: int | None, by: Sequence[str]) -> Scored:
    """Worst first. With `by`, each group's worst alert stands for it, and `alerts` counts all of them."""
    columns = [output_name(name) for name in by]
    parts: list[Scored] = []
    waiting = 0
    for scored in stream:
        alerts = scored.take(np.flatnonzero(scored["anomaly"]))
        if len(alerts) or not parts:
            parts.append(alerts.with_columns({"alerts": np.ones(len(alerts), np.int64)}) if by else alerts)
        waiting += len(alerts)
        if waiting > max(
            4 * len(parts[0]), _HELD_VALUES // len(alerts.values)
        ):  # so that a long list is not sorted again for each chunk
            parts, waiting = [_worst(Scored.joined(parts), None if by else top, columns)], 0
    return _worst(Scored.joined(parts), top, columns)


def group_keys(batch: pa.RecordBatch, columns: Sequence[str]) -> pa.Array:
    """One text for each group. Spaces around a cell do not count."""
    cells = [pc.utf8_trim_whitespace(batch[name].fill_null("")) for name in columns]
    return pc.binary_join_element_wise(*cells, "\0") if cells else pa.repeat("", len(batch))


def _worst(alerts: Scored, top: int | None, columns: Sequence[str]) -> Scored:
    """Rows that tie are in the order in which they came, and stay in it."""
    order = np.argsort(-alerts["score"], kind="stable")
    if columns:
        groups = group_keys(alerts.batch, columns).dictionary_encode().indices.to_numpy()
        alerts = alerts.with_columns({"alerts": np.bincount(groups, alerts["alerts"]).astype(np.int64)[groups]})
        order = order[np.sort(np.unique(groups[order], return_index=True)[1])]
    return alerts.take(order[:top])
