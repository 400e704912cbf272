"""From a model and a data set to a calibrated detector."""

import logging
import os
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from lightning.fabric.utilities.warnings import PossibleUserWarning
from lightning.pytorch.callbacks import Callback

from ocad.data import DataModule
from ocad.detector import Detector, Origin
from ocad.detector.calibration import DEFAULT_FPR
from ocad.detector.scorer import Scorer
from ocad.models import Model, NetworkModel
from ocad.seeding import Stream, derive_seed
from ocad.training.checkpoints import EveryEpoch, SeedEpochs
from ocad.training.loop import Loop
from ocad.training.monitor import Epoch, Monitor


@dataclass(frozen=True)
class Fitted:
    detector: Detector
    history: list[Epoch]
    best_epoch: int | None


def is_first_process() -> bool:
    """False in the copies of the command that DDP starts, which only help to train."""
    return os.environ.get("LOCAL_RANK", "0") == "0"


def fit(
    model: Model,
    data: DataModule,
    loop: Loop | None = None,
    *,
    fpr: float = DEFAULT_FPR,
    checkpoint: Path | None = None,
    on_epoch: Callable[[Epoch], None] = lambda epoch: None,
    callbacks: Sequence[Callback] = (),
) -> Fitted:
    """Train, restore the best epoch and calibrate. The test rows are not touched, nor is torch's global generator.

    Training goes on from `checkpoint` if that exists, and `on_epoch` then hears of the earlier epochs first.
    """
    loop, start = loop or Loop(), time.perf_counter()
    data.follow(model.recipe, "data")
    loop.follow(model.recipe, "trainer")
    monitor = Monitor(loop, on_epoch)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(derive_seed(data.seed, Stream.WEIGHTS))
        model.prepare(data)
        if isinstance(model, NetworkModel):
            own: list[Callback] = [SeedEpochs(data.seed), monitor]
            own += [EveryEpoch(checkpoint)] if checkpoint else []
            with _quiet_lightning():
                resume = checkpoint if checkpoint and checkpoint.exists() else None
                loop.trainer([*own, *callbacks]).fit(model, datamodule=data, ckpt_path=resume)
            model.load_state_dict(monitor.best_weights)
            model.conclude(data)
    scorer = Scorer(model.network, model.guard)
    detector = Detector.build(data.encoder, scorer, data.normal.calibration, data.normal.fit, fpr)
    origin = Origin(seed=data.seed, epochs=len(monitor.history) or None, fit_seconds=time.perf_counter() - start)
    return Fitted(replace(detector, stage=data.stage, origin=origin), monitor.history, monitor.best_epoch or None)


@contextmanager
def _quiet_lightning() -> Iterator[None]:
    """Its tips are about choices that ocad has already made."""
    loggers = [logging.getLogger(name) for name in ("lightning.pytorch", "lightning.fabric")]
    levels = [logger.level for logger in loggers]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", PossibleUserWarning)
        warnings.filterwarnings("ignore", module=r"lightning\.pytorch\.utilities\._pytree")
        try:
            for logger in loggers:
                logger.setLevel(logging.WARNING)
            yield
        finally:
            for logger, level in zip(loggers, levels, strict=True):
                logger.setLevel(level)
