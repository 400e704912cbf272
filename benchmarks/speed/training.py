"""An NSL-KDD epoch of the theory classifier, beside a plain PyTorch loop and Lightning with a stock DataLoader."""

import logging
import time
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset

from benchmarks.speed.measuring import Figure, alternate, seconds
from ocad.data import DataModule
from ocad.data.nsl_kdd import NslKdd
from ocad.models.theory import TheoryClassifier
from ocad.training import Loop, fit

AUTHORS_EPOCHS = 8


class Stopwatch(Callback):
    """Times the first epoch, validation aside. It is ocad's slowest, since most rows start inside the margin."""

    def on_train_epoch_start(self, *_: Any) -> None:
        self.start = time.perf_counter()

    def on_train_batch_end(self, trainer: Trainer, module: LightningModule, *_: Any) -> None:
        if module.on_gpu and trainer.is_last_batch:
            torch.cuda.synchronize()
        self.seconds = time.perf_counter() - self.start


class Stock(LightningModule):
    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        hidden = [nn.Linear(inputs, width), nn.LeakyReLU(), nn.Linear(width, width), nn.LeakyReLU()]
        self.layers = nn.Sequential(*hidden, nn.Linear(width, 1))

    def training_step(self, batch: tuple[Tensor, Tensor]) -> Tensor:
        return torch.relu(1 - batch[1] * self.layers(batch[0]).squeeze(1)).mean()

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), 1e-3)


def _rows(data: DataModule) -> tuple[Tensor, Tensor]:
    normal = data.fitting[0]
    return torch.cat([normal, data.draw(len(normal), torch.Generator())]), torch.tensor([1.0, -1]).repeat_interleave(
        len(normal)
    )


def ocad_epoch(data: DataModule, width: int) -> float:
    fit(TheoryClassifier(width=width), data, Loop(max_epochs=1, accelerator="cpu"), callbacks=[watch := Stopwatch()])
    return watch.seconds


def plain_epoch(data: DataModule, width: int) -> float:
    model = Stock(data.encoder.width, width)
    optimiser, start = model.configure_optimizers(), time.perf_counter()
    features, labels = _rows(data)
    for rows in torch.randperm(len(features)).split(data.batch_size):
        optimiser.zero_grad()
        model.training_step((features[rows], labels[rows])).backward()
        optimiser.step()
    return time.perf_counter() - start


def stock_epoch(data: DataModule, width: int) -> float:
    """Its synthetic rows are drawn beforehand and cost it nothing, as in the authors' code."""
    logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
    loader = DataLoader(TensorDataset(*_rows(data)), data.batch_size, shuffle=True)
    with warnings.catch_warnings(action="ignore"):
        trainer = Trainer(accelerator="cpu", max_epochs=1, callbacks=[watch := Stopwatch()], **_BARE)
        trainer.fit(Stock(data.encoder.width, width), loader)
    return watch.seconds


_BARE: dict[str, Any] = dict.fromkeys(
    ("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False
)


def whole_fit(seed: int) -> float:
    """From the parsed table: splitting, encoding, training, validation and calibration."""
    data = NslKdd(seed=seed)
    _ = data.train
    return seconds(lambda: fit(TheoryClassifier(), data, Loop(accelerator="cpu")))


def measure(folder: Path, repeats: int) -> Iterator[Figure]:
    data, seeds = NslKdd(), iter(range(1000))
    ocad_epoch(data, 8)  # the first fit of a process imports much
    contenders = {
        f"{name} {width}": partial(epoch, data, width)
        for width in (500, 119)
        for name, epoch in (("ocad", ocad_epoch), ("plain", plain_epoch), ("stock", stock_epoch))
    }
    took = alternate({**contenders, "fit": lambda: whole_fit(next(seeds))}, repeats + 2)
    yield from (Figure(f"seconds: {name}", value) for name, value in took.items())
    yield Figure("width 500: times as fast as the plain loop", took["plain 500"] / took["ocad 500"], at_least=1.7)
    yield Figure("width 500: times as fast as the stock loader", took["stock 500"] / took["ocad 500"], at_least=2.3)
    yield Figure("width 119: times as fast as the stock loader", took["stock 119"] / took["ocad 119"], at_least=2.5)
    yield Figure(
        "a whole fit, as a share of 8 stock epochs", took["fit"] / (AUTHORS_EPOCHS * took["stock 500"]), at_most=0.1
    )
