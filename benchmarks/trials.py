"""One method on one data set, kept on disk so that a benchmark goes on where it stopped."""

import json
import re
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import yaml

from benchmarks.datasets import DataSet
from benchmarks.peers import PEERS, fit_peer
from benchmarks.planted import Planted
from ocad import Detector
from ocad.atomic import write_json
from ocad.data import DataModule
from ocad.data.base.known import KNOWN
from ocad.encoding import Encoded
from ocad.evaluation.metrics import ranking_metrics
from ocad.models.catalogue import MODELS
from ocad.networks.graded import Graded
from ocad.tables import Rows
from ocad.training import Loop, fit


@dataclass(frozen=True)
class Trial:
    data_set: DataSet
    method: str
    """A peer, or a model with any settings after it: `graded,model.width=128,trainer.max_epochs=4`."""
    seed: int
    folder: Path
    known: int = 0
    unlabelled: float = 0.0

    @property
    def name(self) -> str:
        return f"{self.data_set.name} {self.method} {self.seed} {self.known} {self.unlabelled}"

    def result(self) -> dict[str, Any]:
        path = self.folder / f"{self.name}.json"
        if not path.exists():
            self.folder.mkdir(parents=True, exist_ok=True)
            write_json(path, measured := self._measure())
            print(f"{self.name}: AUPR {measured['aupr']:.3f} in {measured['fit_seconds']:.1f} s", flush=True)
        about = {"data": self.data_set.name, "suite": self.data_set.suite, "method": self.method, "seed": self.seed}
        return about | dict(json.loads(path.read_text()))

    def _measure(self) -> dict[str, Any]:
        name, *changes = re.split(r",(?=\w+\.\w+=)", self.method)
        settings: dict[str, dict[str, Any]] = {"data": {"seed": self.seed}, "model": {}, "trainer": {}}
        if self.known or self.unlabelled:
            settings["data"] |= {"known": self.known or None, "unlabelled": self.unlabelled}
        for change in changes:
            key, value = change.split("=")
            settings[key.split(".")[0]][key.split(".")[1]] = yaml.safe_load(value)
        data = self.data_set.build(**settings["data"])
        data.check()
        if name in PEERS:
            train, matrix = (data.encoder.encode_rows(rows).features.double().numpy() for rows in _peers_rows(data))
            start = time.perf_counter()
            score = fit_peer(name, data.encoder, train, self.seed)
            seconds = time.perf_counter() - start
            return _figures(score(matrix), data) | {"fit_seconds": seconds}
        detector = fit(MODELS[name](**settings["model"]), data, Loop(**settings["trainer"])).detector
        test = detector.encoder.encode_rows(data.test.rows)
        scores = detector.scorer(test)
        if isinstance(detector.scorer.network, Graded):
            self._keep_evidence(detector, detector.scorer.network, test, data.test.is_anomaly)
        flagged = detector.calibration.flags(scores[~data.test.is_anomaly]).mean()
        figures = _figures(scores, data) | {"fit_seconds": detector.origin.fit_seconds, "fpr": flagged}
        return figures | _named(detector, data) if isinstance(data, Planted) else figures

    @torch.inference_mode()
    def _keep_evidence(self, detector: Detector, network: Graded, test: Encoded, is_anomaly: np.ndarray) -> None:
        """For `benchmarks.evidence`."""
        mean, deviation = network.spread
        pieces = ((network.evidence(test.features) - mean) / deviation).numpy()
        guard = np.log1p(test.outside.sum(axis=0)).astype(np.float32)
        weights, names = network.weights[0].numpy(), np.array(network.pieces)
        np.savez(self.evidence, pieces=pieces, names=names, weights=weights, guard=guard, is_anomaly=is_anomaly)

    @property
    def evidence(self) -> Path:
        return self.folder / f"{self.name}.npz"


def _figures(scores: np.ndarray, data: DataModule) -> dict[str, Any]:
    is_anomaly, figures = data.test.is_anomaly, dict(ranking_metrics(scores, data.test.is_anomaly))
    for group in data.test.anomaly_groups:
        rows = data.test.is_in([group]) | ~is_anomaly
        figures[f"aupr_{group}"] = ranking_metrics(scores[rows], is_anomaly[rows])["aupr"]
    if isinstance(data, Planted):  # each kind is 5% of the rows only on its own
        figures["aupr"] = float(np.mean([figures[f"aupr_{kind}"] for kind in data.test.anomaly_groups]))
    return figures


def _peers_rows(data: DataModule) -> tuple[Rows, Rows]:
    return data.train.rows[~data.train.is_anomaly], data.test.rows


def _named(detector: Detector, data: Planted) -> dict[str, int]:
    """How many planted errors are flagged, and how many of those have a wrong column among their first two reasons."""
    found = detector.explain(data.test.rows[data.test.is_anomaly].whole().batch, k=2)
    reasons = zip(data.errors, found["reason_1"], found["reason_2"], strict=True)
    named = sum(first in wrong or second in wrong for (_, _, wrong), first, second in reasons)
    return {"true_alerts": int(found["anomaly"].sum()), "named": named}


def with_known(method: str) -> str:
    return f"{method},data.seen=[{KNOWN}]"
