"""What a run says about its data, and the results that it writes."""

import logging
from collections import defaultdict
from pathlib import Path
from textwrap import fill
from typing import Any

from ocad.atomic import write_json
from ocad.data import DataModule
from ocad.detector import Detector
from ocad.evaluation.measures import chosen_measures
from ocad.evaluation.metrics import Metrics
from ocad.evaluation.plots import draw_results
from ocad.evaluation.results import Results
from ocad.tables import Role
from ocad.triage.tally import exceeds

log = logging.getLogger(__name__)


def describe_data(data: DataModule) -> list[str]:
    parts, encoder, split = data.normal, data.encoder, data.training_set.split
    anomalies = sum(map(len, (data.prepared_set.seen[0], *data.prepared_set.known)))
    seen = f", with {anomalies:,} seen anomalies" if anomalies else ""
    lines = [
        f"Normal rows ({split} split): {len(parts.fit):,} to fit{seen}, {len(parts.validation):,} for early "
        f"stopping, {len(parts.calibration):,} to calibrate. Test rows: {len(data.test):,}.",
        f"{len(encoder.columns)} columns make {encoder.width} features.",
    ]
    return lines + (_describe_columns(data) if data.infers_roles else [])


def _describe_columns(data: DataModule) -> list[str]:
    kinds: dict[str, list[str]] = defaultdict(list)
    for column in data.encoder.columns:
        kinds[column.kind].append(column.name + ("" if column.is_scalar else f" ({len(column.categories)})"))
        if column.has_gaps or column.has_infinities:
            kinds["gaps or infinities are normal in"].append(column.name)
    for name, role in data.encoder.roles.items():
        if role is Role.MEASURE or (role is Role.TEXT and data.stage.makes_features):
            kinds[f"{role}, which features are made from"].append(name)
        elif not role.is_feature:
            kinds[f"{role}, left out" + " and shown in alerts" * role.is_carried].append(name)
    lines = (f"{kind}: {', '.join(names)}" for kind, names in kinds.items())
    return [fill(line, 116, initial_indent="  ", subsequent_indent="    ", break_long_words=False) for line in lines]


def all_metrics(results: Results, detector: Detector, data: DataModule, measure: Any) -> Metrics:
    """What `metrics.json` holds. `measure` is the key of that name."""
    origin = detector.origin
    metrics: Metrics = (
        results.metrics | data.measure(detector) | {"epochs": origin.epochs, "fit_seconds": origin.fit_seconds}
    )
    for further in chosen_measures(measure):
        if not (found := further(detector, results)):
            log.warning("measure=%s does not apply, since this model's score is no logit.", further.__name__)
        groups = {name: own | found.get("groups", {}).get(name, {}) for name, own in metrics["groups"].items()}
        metrics |= found | {"groups": groups}
    return metrics if origin.dev_aupr is None else metrics | {"dev_aupr": origin.dev_aupr}


def save_results(results: Results, metrics: Metrics, folder: Path, data: DataModule) -> list[Path]:
    """Write the scores, the metrics and the plots, and return the plots."""
    results.write_scores(folder / "scores.csv")
    plots = draw_results(results, folder, data.is_stream)
    write_json(folder / "metrics.json", metrics)
    return plots


def warn_of_oddities(results: Results, metrics: Metrics) -> None:
    for remark in [*results.calibration.caveats(), *results.tally.remarks()]:
        log.warning(remark)
    normal = metrics["rows"] - metrics["anomalies"]
    calibration = results.calibration
    if normal and exceeds(round(metrics["fpr"] * normal), normal, calibration.fpr, len(calibration.scores)):
        log.warning(
            f"Drift: {metrics['fpr']:.1%} of the {'unlabelled' if results.test.groups is None else 'normal'} test rows "
            f"are flagged, far more than fpr={calibration.fpr:g} predicts. They differ from the calibration rows. "
            "If they are normal, train on rows that include their like."
        )
        if not metrics["anomalies"]:  # or they would be among the rows that moved
            for move in results.tally.moves()[:3]:
                log.warning("Drift: %s.", move)
