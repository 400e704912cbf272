"""What a run reports: what it took its data for, its results' files, and what is odd about them."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from ocad.atomic import write_json
from ocad.data import DataModule
from ocad.data.base.prepared import TrainingSet
from ocad.detector import Detector
from ocad.encoding import Encoder
from ocad.encoding.cells import CellEncoder
from ocad.errors import listing
from ocad.evaluation.measures import Measure
from ocad.evaluation.metrics import Metrics
from ocad.evaluation.plots import draw_results
from ocad.evaluation.protocol import Treatment
from ocad.evaluation.results import Results
from ocad.features.context import clock_of
from ocad.features.stage import Stage
from ocad.models import Baseline, Model
from ocad.tables import Role
from ocad.tables.units import BOOLEAN
from ocad.tables.vectors import entry_names
from ocad.triage.tally import exceeds

_WIDTH = 116

log = logging.getLogger(__name__)


def describe_data(data: DataModule) -> list[str]:
    parts, encoder, split = data.normal, data.encoder, data.training_set.split
    anomalies = sum(map(len, (data.prepared_set.seen[0], *data.prepared_set.known)))
    seen = f", with {anomalies:,} seen anomalies" if anomalies else ""
    all_rows = " (with model=graded, all of them)" if data.stage.grain.is_timed else ""
    spare = ", which have no labels and are among those that calibrate" if data.training_set.spare else ""
    held_out = f"{len(parts.validation):,} for early stopping, {len(parts.calibration):,} to calibrate{all_rows}"
    if data.protocol == "published":
        held_out = f"{0 if data.fits_all else len(parts.validation):,} for early stopping, none to calibrate"
    lines = [
        f"Normal rows ({split} split): {len(parts.fit):,} to fit{seen}, {held_out}. "
        f"Test rows: {len(data.test):,}{spare}."
    ]
    if not data.infers_roles:
        return [*lines, f"{len(encoder.columns)} columns {_use_of_columns(encoder)}."]
    return [*lines, *_describe_columns(data.training_set, data.stage, encoder)]


def remarks_on_known(data: DataModule) -> list[str]:
    if not data.known:
        return []
    anomalies, remarks = data.prepared_set.anomalies, []
    if (count := len(anomalies.seen if data.seen else anomalies.unseen)) < data.known:
        remarks.append(
            f"data.known={data.known} asks for more anomalies than the data set can spare, which is {count:,}."
        )
    if not data.seen:
        remarks.append(
            "A network only measures dev_aupr on the known anomalies. With 'data.seen=[known]' it trains on them."
        )
    return remarks


def _describe_columns(read: TrainingSet, stage: Stage, encoder: Encoder) -> list[str]:
    """What training has taken a user's own columns for, in a line for each role."""
    reader, clock = stage.reader(encoder), clock_of(stage)
    keys = dict.fromkeys(stage.grain.entity, "entity") | dict.fromkeys(clock.columns if clock else (), "time")
    used = set(reader.names) - set(keys)
    categories = {column.name: len(column.categories) for column in encoder.columns if not column.is_scalar}
    vectors = {name: f"{name} ({length or 'of any length'})" for name, length in read.shape.vectors.items()}
    entries = {entry for name, length in read.shape.vectors.items() for entry in entry_names(name, length)}
    learnt, others = defaultdict(list, {"vector": list(vectors.values())}), defaultdict(list)
    for name, role in (read.record_roles or encoder.roles).items():
        if name in entries:
            continue
        if name in keys:
            others["who and when"].append(f"{name} ({keys[name]})")
        elif name in used:
            detail = categories.get(name) or reader.units.get(name)
            learnt[str(role)].append(f"{name} ({detail})" if detail and detail != BOOLEAN else name)
        else:
            is_shown = role.is_carried and not stage.grain.is_summary
            why = "nearly empty" if role.is_feature or role is Role.TEXT else role
            others["left out, but shown in alerts" if is_shown else "left out"].append(f"{name} ({why})")
    count = sum(map(len, learnt.values()))
    heading = f"{count:,} column(s) {_use_of_columns(encoder)}. ocad-inspect lists them all."
    return [heading, *(_line(kind, names) for kind, names in (learnt | others).items() if names)]


def _use_of_columns(encoder: Encoder) -> str:
    return "are checked" if isinstance(encoder, CellEncoder) else f"make {encoder.width:,} features"


def _line(kind: str, names: Sequence[str]) -> str:
    """With as many of the names as fit."""
    lines = (f"  {kind}: {listing(names, most)}" for most in range(min(len(names), _WIDTH // 3), 0, -1))
    return next((line for line in lines if len(line) <= _WIDTH), f"  {kind}: {listing(names, most=1)}")


def treatment(model: Model, data: DataModule) -> Treatment:
    """What a model got of this data, once it is fitted."""
    normal = len(data.train) - int(data.train.is_anomaly.sum())
    if isinstance(model, Baseline):
        labelled = model.real_count if model.uses_labels else 0
        return Treatment(model.normal_count / normal, labelled, model.guard, model.standardise)
    labelled = len(data.fitting[1]) + len(data.prepared_set.seen[1]) if model.uses_labels else 0
    return Treatment(len(data.normal.fit) / normal, labelled, model.guard)


def all_metrics(results: Results, detector: Detector, data: DataModule, measures: Sequence[Measure]) -> Metrics:
    """What `metrics.json` holds."""
    origin = detector.origin
    metrics: Metrics = (
        results.metrics | data.measure(detector) | {"epochs": origin.epochs, "fit_seconds": origin.fit_seconds}
    )
    if data.test is data.training_set.held_out and data.training_set.spare:
        metrics["test_rows_calibrate"] = True
    if data.protocol == "published":
        metrics["protocol"] = data.protocol
    if origin.logged:
        metrics["logged"] = dict(origin.logged)
    for further in measures:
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
    is_measured = normal and calibration.is_held_out
    if is_measured and exceeds(round(metrics["fpr"] * normal), normal, calibration.fpr, len(calibration.scores)):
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
