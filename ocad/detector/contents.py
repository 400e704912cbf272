"""What a detector's file holds."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from ocad.detector import storage
from ocad.detector.detector import Detector
from ocad.encoding import Column
from ocad.features.context import ContextStage
from ocad.features.times.clock import SECOND
from ocad.features.windows import Windows
from ocad.packets.columns import FEATURES
from ocad.settings import PATH_KEYS
from ocad.version import __version__

_USUAL_RATES = (0.1, 0.05, 0.01, 0.001, 0.0001)


def contents(detector: Detector, path: Path) -> dict[str, Any]:
    network, calibration, origin = detector.scorer.network, detector.calibration, detector.origin
    features = {column.name: _described(column) for column in detector.encoder.columns}
    lowest = 1 / (len(calibration.scores) + 1)
    return {
        "model": origin.model or network.kind,
        "network": {"kind": network.kind, "settings": network.settings, "guard": detector.scorer.guard},
        "input": starts_from(detector),
        "reading": detector.encoder.remembered.keys,
        "windows": _windows(detector),
        "context": _context(detector),
        "columns": [
            {"name": name, "role": str(role)} | features.get(name, {}) for name, role in detector.encoder.roles.items()
        ],
        "fpr": calibration.fpr,
        "threshold": calibration.threshold,
        "calibration_rows": len(calibration.scores),
        "lowest_fpr": lowest,
        "thresholds": {f"{rate:g}": detector.with_fpr(rate).threshold for rate in _USUAL_RATES if rate >= lowest},
        "training_rows": {"references": detector.references.shape[1], **network.stored_rows},
        "data": origin.data or None,
        "paths": {key: origin.settings[key] for key in PATH_KEYS if origin.settings.get(key)},
        "versions": storage.read(path)[0]["versions"] | {"reader": __version__},
    }


def starts_from(detector: Detector) -> str:
    if detector.stage.features:
        return "windows" if detector.stage.grain.is_summary else "records"
    return "packets" if set(detector.encoder.names) <= set(FEATURES) else "rows"


def _described(column: Column) -> dict[str, Any]:
    if column.is_scalar:
        gaps = {"has_gaps": column.has_gaps or column.has_infinities}
        return {"kind": column.kind, "low": column.low, "high": column.high, "unit": column.unit} | gaps
    return {"kind": column.kind, "categories": list(column.categories)}


def _windows(detector: Detector) -> dict[str, Any] | None:
    if not isinstance(windows := detector.stage.without_context(), Windows):
        return None
    return {
        "entity": windows.entity if len(windows.entity) > 1 else next(iter(windows.entity), None),
        "seconds": windows.length and windows.length / SECOND,
        "time": windows.clock and asdict(windows.clock),
        "lateness_seconds": windows.lateness / SECOND,
        "reads": windows.names,
    }


def _context(detector: Detector) -> dict[str, Any] | None:
    if not isinstance(context := detector.stage, ContextStage) or not (clock := context.inner.clock):
        return None
    names = [name.replace("\0", " ") for name in context.habits.entities if name]
    return {"time": clock.column, "time_zone": clock.zone, "entity": context.grain.entity, "with_habits": names}
