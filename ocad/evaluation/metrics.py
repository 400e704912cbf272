"""The one metric path. The anomaly is the positive class, and what is undefined is None."""

from collections.abc import Callable, Mapping
from statistics import fmean
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.functional.classification import (
    binary_auroc,
    binary_average_precision,
    binary_precision_recall_curve,
    binary_stat_scores,
)
from torchmetrics.utilities import dim_zero_cat

from ocad.encoding import Encoded
from ocad.scoring.calibration import Calibration
from ocad.scoring.scorer import Scorer

Metrics = dict[str, Any]
_RANKINGS: dict[str, Callable[..., Any]] = {"aupr": binary_average_precision, "auroc": binary_auroc}
_SOUND: dict[str, Any] = {"validate_args": False}  # checking them would take longer than the metric


def _ranked(scores: np.ndarray, is_anomaly: np.ndarray) -> tuple[Tensor, Tensor]:
    """Dense ranks in [0, 1], and the labels. torchmetrics would put scores through a sigmoid, which ties large ones.

    They descend, so that its own sorting, which is several times as slow as numpy's, has nothing left to do.
    """
    order = np.argsort(scores)[::-1]
    steps_down = np.r_[0, np.cumsum(scores[order][1:] != scores[order][:-1])]
    return torch.from_numpy(1 - steps_down / (steps_down[-1] + 1)), torch.from_numpy(is_anomaly[order].astype(int))


def precision_recall(scores: np.ndarray, is_anomaly: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From a recall of 1 down to 0."""
    precision, recall, _ = binary_precision_recall_curve(*_ranked(scores, is_anomaly), **_SOUND)
    return precision.double().numpy(), recall.double().numpy()


def ranking(name: str, scores: np.ndarray, is_anomaly: np.ndarray) -> float | None:
    """`aupr`, which is average precision, or `auroc`."""
    if is_anomaly.all() or not is_anomaly.any() or np.isnan(scores).any():
        return None
    return float(_RANKINGS[name](*_ranked(scores, is_anomaly), **_SOUND))


def ranking_metrics(scores: np.ndarray, is_anomaly: np.ndarray) -> Metrics:
    """All that need no threshold. The papers join the curve's points with straight lines, which flatters ties."""
    figures: Metrics = {name: ranking(name, scores, is_anomaly) for name in _RANKINGS}
    if figures["aupr"] is None:
        return figures | {"aupr_trapezoid": None, "f1_at_k": None}
    precision, recall = precision_recall(scores, is_anomaly)
    trapezoid = float(-np.diff(recall) @ (precision[1:] + precision[:-1]) / 2)
    return figures | {"aupr_trapezoid": trapezoid, "f1_at_k": f1_at_k(scores, is_anomaly)}


def f1_at_k(scores: np.ndarray, is_anomaly: np.ndarray) -> float:
    """F1 if as many rows are flagged as there are anomalies. Rows that tie at that cut share the places left."""
    k = int(np.count_nonzero(is_anomaly))
    cut = np.partition(scores, -k)[-k]
    above, tied = is_anomaly[scores > cut], is_anomaly[scores == cut]
    return float(above.sum() + (k - len(above)) * tied.mean()) / k


class Ranking(Metric):
    """One of `ranking_metrics` over a whole epoch, for `self.log`. It is NaN where the metric is undefined."""

    higher_is_better, full_state_update = True, False
    scores: list[Tensor]
    is_anomaly: list[Tensor]

    def __init__(self, name: Literal["aupr", "auroc"]) -> None:
        super().__init__(sync_on_compute=False)  # every rank is given all the rows
        self.name = name
        self.add_state("scores", [], dist_reduce_fx="cat")
        self.add_state("is_anomaly", [], dist_reduce_fx="cat")

    def update(self, scores: Tensor, is_anomaly: Tensor) -> None:
        self.scores.append(scores.detach())
        self.is_anomaly.append(is_anomaly)

    def compute(self) -> Tensor:
        scores, is_anomaly = dim_zero_cat(self.scores).cpu(), dim_zero_cat(self.is_anomaly).cpu()
        value = ranking(self.name, scores.double().numpy(), is_anomaly.numpy())
        return torch.tensor(torch.nan if value is None else value, device=self.device)


def development_figures(
    scorer: Scorer, normal: Encoded, anomalies: Encoded, families: Mapping[str, Encoded] | None = None
) -> Metrics:
    """On all the anomalies together, and on each family of them, with the mean and the worst over the families.

    These normal rows stand in for the calibration rows under the guard, so that no search sees those.
    """
    scorer, normal_scores = Scorer(scorer.network, scorer.guard).calibrated([scorer.measure(normal)])

    def against(rows: Encoded, names: tuple[str, ...]) -> Metrics:
        scores = np.concatenate([normal_scores, scorer(rows)])
        return {name: ranking(name, scores, np.arange(len(scores)) >= len(normal_scores)) for name in names}

    figures: Metrics = {"dev_aupr": against(anomalies, ("aupr",))["aupr"]}
    if families:
        figures["dev_groups"] = {family: against(rows, tuple(_RANKINGS)) for family, rows in families.items()}
        for name in _RANKINGS:
            values = [each[name] for each in figures["dev_groups"].values()]
            figures |= {f"dev_mean_{name}": fmean(values), f"dev_worst_{name}": min(values)}
    return figures


def detection_metrics(
    scores: np.ndarray, flags: np.ndarray, is_anomaly: np.ndarray, calibration: Calibration
) -> Metrics:
    hits = false_alarms = quiet = misses = 0
    if len(scores):
        alerts, labels = torch.from_numpy(flags).long(), torch.from_numpy(is_anomaly).long()
        hits, false_alarms, quiet, misses, _ = binary_stat_scores(alerts, labels, **_SOUND).tolist()
    anomalies = hits + misses
    return ranking_metrics(scores, is_anomaly) | {
        "prevalence": _ratio(anomalies, len(scores)),
        "threshold": calibration.threshold,
        "target_fpr": calibration.target_fpr,
        "fpr": _ratio(false_alarms, false_alarms + quiet),
        "recall": _ratio(hits, anomalies),
        "precision": _ratio(hits, hits + false_alarms) if anomalies else None,
        "f1": _ratio(2 * hits, hits + false_alarms + anomalies) if anomalies else None,
        "accuracy": _ratio(hits + quiet, len(scores)),
        "anomalies": anomalies,
    }


def _ratio(part: int, whole: int) -> float | None:
    return part / whole if whole else None
