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

from benchmarks.datasets import KNOWN, DataSet
from benchmarks.peers import PEERS
from ocad import Detector
from ocad.atomic import write_json
from ocad.data import DataModule
from ocad.encoding import Encoded
from ocad.evaluation.metrics import ranking_metrics
from ocad.models.catalogue import MODELS
from ocad.networks.graded import Graded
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
            settings["data"] |= {"known": self.known, "unlabelled": self.unlabelled}
        for change in changes:
            key, value = change.split("=")
            settings[key.split(".")[0]][key.split(".")[1]] = yaml.safe_load(value)
        data = self.data_set.build(**settings["data"])
        data.check()
        test = data.encoder.encode_rows(data.test.rows)
        if name in PEERS:
            train, start = data.encoder.encode_rows(data.train.rows[~data.train.is_anomaly]), time.perf_counter()
            score = PEERS[name](train.features.double().numpy(), self.seed)
            seconds = time.perf_counter() - start
            return _figures(score(test.features.double().numpy()), data) | {"fit_seconds": seconds}
        detector = fit(MODELS[name](**settings["model"]), data, Loop(**settings["trainer"])).detector
        scores = detector.scorer(test)
        if isinstance(detector.scorer.network, Graded):
            self._keep_evidence(detector, detector.scorer.network, test, data.test.is_anomaly)
        flagged = detector.calibration.flags(scores[~data.test.is_anomaly]).mean()
        return _figures(scores, data) | {"fit_seconds": detector.origin.fit_seconds, "fpr": flagged}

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
    return figures


def with_known(method: str) -> str:
    return f"{method},data.seen=[{KNOWN}]"
