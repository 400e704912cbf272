"""A few odd rows among the calibration rows can put the threshold out of reach."""

import numpy as np

from ocad.detector import Detector
from ocad.errors import listing
from ocad.tables import Chunk, Role, Rows

_MOST_NAMED = 5


def blinding_remarks(detector: Detector, calibration: Rows) -> list[str]:
    """Name the rows that set the threshold, if they lie further above the next score than that above the median."""
    scores = detector.calibration.scores
    if detector.threshold not in scores:  # it lies just above a tied group, which is no stray row
        return []
    top = int(np.count_nonzero(scores >= detector.threshold))
    if top > min(_MOST_NAMED, len(scores) // 10):
        return []
    below = scores[-top - 1]
    if detector.threshold - below <= below - np.median(scores):
        return []
    names = []
    for chunk, values in detector.encoder.values(calibration.chunks()):
        rows = np.flatnonzero(detector.score_values(values) > below).tolist()
        names += [_name(detector, chunk, row) for row in rows]
    if not names:  # the rows that trained have set it
        return []
    return [
        f"The threshold is {detector.threshold:.3g} because of {listing(names, most=_MOST_NAMED)}. "
        f"No other calibration score is above {below:.3g}.\n"
        "Anomalies below the threshold are missed. Remove what is not normal there and train again, or raise fpr."
    ]


def _name(detector: Detector, chunk: Chunk, row: int) -> str:
    grain = detector.stage.grain
    if not grain.is_summary and not grain.is_timed:
        return f"data row {chunk.lines[row]}"
    times = [name for name, role in detector.encoder.roles.items() if role is Role.TIME]
    whose, when = (" ".join(str(chunk.text(name)[row]) for name in names) for names in (grain.entity, times))
    return f"the {grain.noun[:-1]}{whose and f' of {whose}'}{when and f' at {when}'}"
