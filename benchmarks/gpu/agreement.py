"""Each network on the GPU against itself on the CPU, under mixed precision, and resumed."""

import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from lightning.pytorch import Callback, LightningModule, Trainer

from benchmarks.gpu.bench import Bench
from benchmarks.speed.measuring import Figure
from ocad import Detector
from ocad.data import DataModule
from ocad.evaluation.results import Results
from ocad.models import NetworkModel
from ocad.models.catalogue import MODELS
from ocad.training import Loop, checkpoints, fit

NETWORKS = [name for name, kind in MODELS.items() if issubclass(kind, NetworkModel)]
AUPR_APART = 0.04
"""A GPU draws other random numbers, so its run is like one with another seed."""
SCORES_APART = 1e-3
"""In standard deviations of the scores, for the same weights."""


class Waits(Callback):
    """Counts what torch reports as waiting for the GPU, from an epoch's second step to its last."""

    def __init__(self, caught: list[warnings.WarningMessage]) -> None:
        self.caught, self.waits, self.steps = caught, 0, 0

    def on_train_batch_start(self, trainer: Trainer, module: LightningModule, batch: Any, index: int) -> None:
        if index > 1:
            self.waits += sum("synchronizing" in str(each.message) for each in self.caught)
            self.steps += 1
        self.caught.clear()
        if module.on_gpu:
            torch.cuda.set_sync_debug_mode("default" if index + 1 == trainer.num_training_batches else "warn")


class StopInLastEpoch(Callback):
    def on_train_epoch_start(self, trainer: Trainer, module: LightningModule) -> None:
        if trainer.current_epoch + 1 == trainer.max_epochs:
            raise TimeoutError


@dataclass(frozen=True)
class Trial:
    bench: Bench
    name: str
    data: DataModule

    def train(self, loop: dict[str, Any] | None = None, **keys: Any) -> Detector:
        settings: dict[str, Any] = {"accelerator": self.bench.device, "max_epochs": self.bench.epochs} | (loop or {})
        return fit(MODELS[self.name](), self.data, Loop(**settings), **keys).detector

    def test(self, detector: Detector, device: str | None = None) -> Results:
        return Results.of(detector.to(device or self.bench.device), self.data.test)


def apart(scores: np.ndarray, reference: np.ndarray) -> float:
    """All but the worst thousandth, since a tie between two neighbours may fall either way."""
    return float(np.quantile(np.abs(scores - reference), 0.999) / reference.std())


def measure(bench: Bench) -> Iterator[Figure]:
    data = bench.data()
    for name in NETWORKS:
        trial = Trial(bench, name, data)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            waits = Waits(caught)
            detector = trial.train(callbacks=[waits])
        results = trial.test(detector)
        on_cpu = trial.test(trial.train({"accelerator": "cpu"}), "cpu").metrics["aupr"]
        near = {"at_least": on_cpu - AUPR_APART, "at_most": on_cpu + AUPR_APART}
        yield Figure(f"{name}: AUPR (on the CPU {on_cpu:.3f})", results.metrics["aupr"], **near)
        for precision in ("bf16-mixed", "16-mixed"):
            mixed = trial.test(trial.train({"precision": precision, "gradient_clip_val": 10}))
            yield Figure(f"{name}: AUPR with {precision} and clipping", mixed.metrics["aupr"], near["at_least"])
        yield Figure(f"{name}: waits in a step", waits.waits / max(waits.steps, 1), at_most=0)
        there = trial.test(detector, "cpu").scores
        yield Figure(f"{name}: its scores on the CPU differ by", apart(there, results.scores), at_most=SCORES_APART)
        checkpoint = bench.folder / name / "last.ckpt"
        with suppress(TimeoutError), patch.object(checkpoints, "SAVE_SECONDS", 0):  # or it would start afresh
            trial.train(checkpoint=checkpoint, callbacks=[StopInLastEpoch()])
        resumed = trial.test(trial.train(checkpoint=checkpoint)).scores
        yield Figure(f"{name}: resumed, they differ by", apart(resumed, results.scores), at_most=SCORES_APART)
