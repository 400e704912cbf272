"""The worst alerts of a stream, alone or one for each group. Memory grows with the list, not with the stream."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ocad.scoring.alerts import Scored, output_name


def shortlist(stream: Iterable[Scored], top: int | None, by: Sequence[str]) -> Scored:
    """Worst first. With `by`, each group's worst alert stands for it, and `alerts` counts all of them."""
    counts: Counter[tuple[str, ...]] = Counter()
    parts: list[Scored] = []
    waiting = 0
    for scored in stream:
        parts.append(scored.take(np.flatnonzero(scored["anomaly"])))
        counts.update(_groups(parts[-1], by))
        waiting += len(parts[-1])
        if waiting >= 2 * len(parts[0]):  # so that a long list is not sorted again for each chunk
            parts, waiting = [_worst(parts, top, by)], 0
        elif not len(parts[-1]):
            parts.pop()
    worst = _worst(parts, top, by)
    if not by:
        return worst
    sizes = pa.array([counts[group] for group in _groups(worst, by)], pa.int64())
    return replace(worst, batch=worst.batch.append_column("alerts", sizes))


def _worst(parts: Sequence[Scored], top: int | None, by: Sequence[str]) -> Scored:
    alerts = Scored.joined(parts)
    order = np.lexsort((alerts["row"], -alerts["score"]))
    if by:
        batch = alerts.batch.take(order)
        keys = {str(at): pc.utf8_trim_whitespace(batch[output_name(name)].fill_null("")) for at, name in enumerate(by)}
        places = pa.table(keys | {"place": np.arange(len(order))}).group_by(list(keys)).aggregate([("place", "min")])
        order = order[np.sort(places["place_min"].to_numpy())]
    return alerts.take(order[:top])


def _groups(scored: Scored, by: Sequence[str]) -> list[tuple[str, ...]]:
    columns = ([(cell or "").strip() for cell in scored.batch[output_name(name)].to_pylist()] for name in by)
    return list(zip(*columns, strict=True))
