"""What a run says about its data, and the results that it writes."""

import logging
from pathlib import Path
from typing import Any

from ocad.atomic import write_json
from ocad.data import DataModule
from ocad.detector import Detector
from ocad.errors import listing
from ocad.evaluation.measures import chosen_measures
from ocad.evaluation.metrics import Metrics
from ocad.evaluation.plots import draw_results
from ocad.evaluation.results import Results
from ocad.features.stage import Stage
from ocad.runs.columns import describe_columns
from ocad.triage.tally import exceeds

log = logging.getLogger(__name__)


def describe_data(data: DataModule) -> list[str]:
    parts, encoder, split = data.normal, data.encoder, data.training_set.split
    anomalies = sum(map(len, (data.prepared_set.seen[0], *data.prepared_set.known)))
    seen = f", with {anomalies:,} seen anomalies" if anomalies else ""
    lines = [
        f"Normal rows ({split} split): {len(parts.fit):,} to fit{seen}, {len(parts.validation):,} for early "
        f"stopping, {len(parts.calibration):,} to calibrate. Test rows: {len(data.test):,}.",
    ]
    if not data.infers_roles:
        return [*lines, f"{len(encoder.columns)} columns make {encoder.width} features."]
    return [*lines, *describe_columns(data.training_set, data.stage, encoder)]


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


def warn_of_oddities(results: Results, metrics: Metrics, stage: Stage) -> None:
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
        moves = [] if metrics["anomalies"] else results.tally.moves()[:3]  # or those would be among the rows that moved
        if moves and stage.features:
            log.warning(
                "Drift: it is largest in %s.",
                listing(dict.fromkeys(stage.feature(each.column).column for each in moves)),
            )
        elif moves:
            log.warning("Drift: %s.", "; ".join(map(str, moves)))
