"""From a model and a data set to a calibrated detector."""

import logging
import os
import re
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import torch
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.fabric.utilities.warnings import PossibleUserWarning
from lightning.pytorch.callbacks import Callback
from lightning.pytorch.loggers.logger import DummyLogger, Logger

from ocad.data import DataModule
from ocad.detector import Detector
from ocad.errors import InputError, listing
from ocad.gpus import asking_cuda_itself
from ocad.models import Model, NetworkModel
from ocad.models.base import detector_of
from ocad.scoring.calibration import DEFAULT_FPR
from ocad.seeding import Purpose, derive_seed
from ocad.tables import Chunk, Role, Rows
from ocad.training.callbacks import BestEpoch, Epoch, History, OwnSignals, SeedEpochs
from ocad.training.checkpoints import EveryFewSeconds
from ocad.training.loop import Loop

_BANNERS = re.compile(
    r"[GTH]PU available|.*Tip:|LOCAL_RANK|Restor(ing|ed) |`Trainer(\.fit` stopped|\(\w+=)|Using .*Precision|"
    r"Loading `train_dataloader`|You are using a CUDA device|Trainer already configured|Initializing dist|-{20}"
)
_MOST_NAMED = 5

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Fitted:
    detector: Detector
    history: list[Epoch] = field(default_factory=list)
    best_epoch: int | None = None
    stopped_early: bool = False
    is_cut_off: bool = False
    """Whether `max_epochs` ended a training that was meant to go on until it converged."""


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
    callbacks: Sequence[Callback] = (),
    logger: Logger | None = None,
    on_epoch: Callable[[Epoch], None] = lambda epoch: None,
    keep_weights: bool = True,
) -> Fitted:
    """Train, restore the best epoch and calibrate. The test rows are not touched, nor are torch's generators.

    Training goes on from `checkpoint` if that exists, and `on_epoch` then hears of the earlier epochs first. The best
    weights are saved beside it, as `best.ckpt`. Without `keep_weights`, it is written only to outlive a kill.
    """
    loop, start = loop or Loop(), time.perf_counter()
    model.instruct(data)
    loop.follow(model.recipe, "trainer")
    best, history, is_cut_off = BestEpoch(loop), History(on_epoch), False
    if isinstance(model, NetworkModel):
        loop.check_devices()
    gpus = loop.indices if isinstance(model, NetworkModel) and loop.device_type == "cuda" else []
    with asking_cuda_itself(), torch.random.fork_rng(devices=gpus), _without_banners():
        torch.default_generator.manual_seed(derive_seed(data.seed, Purpose.WEIGHTS))
        if isinstance(model, NetworkModel):
            callbacks = [OwnSignals(), SeedEpochs(data.seed), best, *callbacks, history]
            saving = EveryFewSeconds(checkpoint, keep_weights) if checkpoint else None
            _train(model, data, loop, callbacks, best, logger or DummyLogger(), saving)
            has_ended = best.is_done or model.trainer.should_stop or model.is_settling()
            is_cut_off = len(history.epochs) >= loop.max_epochs and not has_ended
        else:
            data.mark_gaps(model.sees_gaps)
            model.prepare(data)
    detector = detector_of(model.network, model.guard, data, fpr)
    for remark in remarks_on_threshold(detector, data.calibration_rows(model.network)):
        log.warning(remark)
    epochs = len(history.epochs) or None
    origin = replace(
        detector.origin, model=type(model).__name__, epochs=epochs, fit_seconds=time.perf_counter() - start
    )
    return Fitted(replace(detector, origin=origin), history.epochs, best.epoch or epochs, best.is_done, is_cut_off)


def _train(
    model: NetworkModel,
    data: DataModule,
    loop: Loop,
    callbacks: Sequence[Callback],
    best: BestEpoch,
    logger: Logger,
    saving: EveryFewSeconds | None,
) -> None:
    checkpoint = saving.path if saving else None
    trainer = loop.trainer([*callbacks, saving] if saving else callbacks, logger, checkpoint and checkpoint.parent)
    try:
        trainer.fit(model, datamodule=data, ckpt_path=checkpoint if checkpoint and checkpoint.exists() else None)
    except MisconfigurationException as error:
        raise InputError(f"Lightning refuses these settings: {error}") from None
    if best.weights:
        model.load_state_dict(best.weights)
    if best.weights or not model.is_concluded:  # as when a run is resumed after its last epoch
        model.conclude(data)
    if saving and saving.is_kept:
        trainer.save_checkpoint(saving.path.with_name("best.ckpt"), weights_only=True)


@contextmanager
def _without_banners() -> Iterator[None]:
    """Lightning's tips and banners are about choices that ocad has made. What a user asked it for still shows."""

    def is_news(record: logging.LogRecord) -> bool:
        return record.levelno > logging.INFO or not _BANNERS.match(record.getMessage())

    parts = ("pytorch.utilities.rank_zero", "pytorch.accelerators.cuda", "fabric.utilities.distributed")
    loggers = [logging.getLogger(f"lightning.{part}") for part in parts]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", PossibleUserWarning)
        warnings.filterwarnings("ignore", module=r"lightning\.pytorch\.utilities\._pytree")
        try:
            for logger in loggers:
                logger.addFilter(is_news)
            yield
        finally:
            for logger in loggers:
                logger.removeFilter(is_news)


def remarks_on_threshold(detector: Detector, calibration: Rows) -> list[str]:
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
