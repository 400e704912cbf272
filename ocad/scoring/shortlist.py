"""The worst alerts of a stream, alone or one for each group. Memory grows with the list, not with the stream."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from ocad.scoring.alerts import Scored, output_name


def shortlist(stream: Iterable[Scored], top: int | None, by: Sequence[str]) -> Scored:
    """Worst first. With `by`, each group's worst alert stands for it, and `alerts` counts all of them."""
    counts: Counter[tuple[str, ...]] = Counter()
    worst = None
    for scored in stream:
        alerts = scored.take(np.flatnonzero(scored["anomaly"]))
        counts.update(_groups(alerts, by))
        worst = alerts if worst is None else worst.joined(alerts)
        order = np.lexsort((worst["row"], -worst["score"]))
        if by:
            groups = _groups(worst, by)
            order = order[
                np.sort([*{groups[row]: rank for rank, row in reversed(list(enumerate(order)))}.values()]).astype(int)
            ]
        worst = worst.take(order[:top])
    assert worst is not None, "score_stream always yields"
    if not by:
        return worst
    sizes = pa.array([counts[group] for group in _groups(worst, by)], pa.int64())
    return replace(worst, batch=worst.batch.append_column("alerts", sizes))


def _groups(scored: Scored, by: Sequence[str]) -> list[tuple[str, ...]]:
    columns = ([(cell or "").strip() for cell in scored.batch[output_name(name)].to_pylist()] for name in by)
    return list(zip(*columns, strict=True))
