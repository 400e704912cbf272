"""The base of every data set. A subclass reads rows; this splits, encodes and batches them."""

import tempfile
from collections.abc import Mapping, Sequence
from copy import copy
from functools import cached_property, partial
from itertools import islice
from typing import ClassVar, Self

import numpy as np
import torch
from lightning.pytorch import LightningDataModule
from torch import Tensor

from ocad.data.batches import Batches, Seeds
from ocad.data.labelled import NORMAL, Labelled
from ocad.data.splits import Parts, Split, hold_out, split_normal
from ocad.detector import Detector
from ocad.encoding import Encoder
from ocad.errors import InputError, suggestion
from ocad.features import PacketFeatures
from ocad.sampling import SAMPLERS, Sampler
from ocad.seeding import Stream, derive_seed
from ocad.settings import Count, Natural, NonNegative, checked, choose
from ocad.tables import Role, Rows
from ocad.tables.binary import in_chunks
from ocad.tables.cache import cache_folder

_IN_MEMORY_BYTES = 1 << 30
_FEWEST_VALIDATION_ANOMALIES = 1024  # they cost nothing, and a handful would stop a small table at random
_MOST_PASSES = 200
_ENCODED_CELLS = 1 << 22


class DataModule(LightningDataModule):
    """Subclasses give `read_train` and `read_test`. The constructor checks settings and reads nothing.

    Args:
        anomaly_ratio: n'/n, the synthetic rows for each normal one. None is 1, or 0 once any anomalies are seen.
        sampler: `support`, `continuous` or a function like them.
        resample: Whether each epoch gets new synthetic rows.
        batch_size: Real and synthetic rows together, on each device.
        epoch_steps: The batches in an epoch, if not one pass over the rows. No row comes over 200 times in one.
        split: Whether the parts of the normal rows are taken at random or in file order.
        max_rows: n, the most normal rows to fit on.
        seen: The groups of labelled anomalies to train on.
    """

    categories: ClassVar[Mapping[str, Sequence[str]]] = {}
    """The categories of the columns for which the data set declares them."""
    infers_roles = False
    """Whether the columns' roles are guessed, and so must be shown."""
    is_stream = False
    """Whether the test rows are in time order, so that a plot over them means something."""

    @checked
    def __init__(
        self,
        *,
        anomaly_ratio: NonNegative | None = 1.0,
        sampler: str | Sampler = "support",
        resample: bool = True,
        batch_size: Count = 1024,
        epoch_steps: Count | None = None,
        split: Split | None = None,
        max_rows: Count | None = None,
        seen: Sequence[str] = (),
        seed: Natural = 0,
    ) -> None:
        super().__init__()
        self.anomaly_ratio = float(not seen) if anomaly_ratio is None else anomaly_ratio
        self.sampler = choose("sampler", sampler, SAMPLERS)
        self.resample, self.batch_size, self.max_rows = resample, batch_size, max_rows
        self.epoch_steps = epoch_steps
        self.seen, self.seed, self._split = tuple(seen), seed, split

    def read_train(self) -> Labelled:
        """The training rows. Labelled anomalies among them are used only if their group is `seen`."""
        raise NotImplementedError

    def read_test(self) -> Labelled:
        raise NotImplementedError

    def default_split(self) -> Split:
        return "random"

    def roles(self) -> dict[str, Role]:
        """What each column of the training table is."""
        table = self.train.rows.table
        return {name: Role.NUMBER if table.is_numeric(name) else Role.CATEGORY for name in table.names}

    def remarks(self) -> list[str]:
        """What a user should know about these rows before trusting a result."""
        return []

    def measure(self, detector: Detector) -> dict[str, float]:
        """Metrics that only this data set can give."""
        return {}

    def with_seed(self, seed: int) -> Self:
        """The same rows and split, with other weights, order and synthetic rows."""
        _ = self.fitting, self.validation
        other = copy(self)
        other.seed = seed
        return other

    def check(self) -> None:
        """Read everything now, so that a bad file is named before training and not after it."""
        for chunk in islice(self.test.rows.chunks(), 1):
            self.encoder.match(chunk)
        _ = self.encoder, self.anomalies

    @property
    def split(self) -> Split:
        return self._split or self.default_split()

    @cached_property
    def stage(self) -> PacketFeatures:
        """How a detector trained on these rows must extract a capture."""
        return PacketFeatures()

    @property
    def test_seed(self) -> int:
        """For a data set that has to hold out its own test rows."""
        return derive_seed(self.seed, Stream.TEST)

    @cached_property
    def train(self) -> Labelled:
        return self.read_train()

    @cached_property
    def test(self) -> Labelled:
        return self.read_test()

    @cached_property
    def normal(self) -> Parts:
        seed = derive_seed(self.seed, Stream.SPLIT)
        return split_normal(self.train.rows[~self.train.is_anomaly], self.split, seed, self.max_rows)

    @cached_property
    def anomalies(self) -> tuple[Rows, Rows]:
        """The seen anomalies for fitting, and a ninth as many for early stopping."""
        groups = self.train.groups if self.train.groups is not None else np.empty(0, object)
        known = sorted(set(groups) - {NORMAL}) if self.seen else []
        for group in self.seen:
            if group not in known:
                advice = suggestion(group, known) if known else "They have no labelled anomalies."
                raise InputError(f"data.seen: the training rows have no group {group}. {advice}")
        rows = self.train.rows[np.flatnonzero(np.isin(groups, self.seen)) if self.seen else slice(0)]
        kept, held = hold_out(len(rows), 0.1, self.split, derive_seed(self.seed, Stream.SPLIT, 1))
        return rows[kept], rows[held]

    @cached_property
    def encoder(self) -> Encoder:
        parts = self.normal
        return Encoder.fit(parts.fit, self.roles(), self.categories, held_out=(parts.validation, parts.calibration))

    @cached_property
    def fitting(self) -> tuple[Tensor, Tensor]:
        """The features of the normal rows and of the seen anomalies."""
        return self.features(self.normal.fit), self.features(self.anomalies[0])

    @cached_property
    def validation(self) -> tuple[Tensor, Tensor]:
        return self.features(self.normal.validation), self.features(self.anomalies[1])

    def features(self, rows: Rows) -> Tensor:
        """The rows encoded: in memory, or mapped from a nameless file if they are many."""
        shape = (len(rows), self.encoder.width)
        if 4 * shape[0] * shape[1] <= _IN_MEMORY_BYTES:
            features = torch.empty(shape)
        else:
            cache_folder().mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryFile(dir=cache_folder()) as file:
                features = torch.from_numpy(np.memmap(file, np.float32, "w+", shape=shape))
        start = 0
        for chunk in rows.chunks():
            for piece in in_chunks(chunk, max(1, _ENCODED_CELLS // shape[1])):
                features[start : (start := start + len(piece))] = self.encoder.encode(self.encoder.read(piece)).features
        return features

    def synthetic_count(self, normal_rows: int) -> int:
        return max(1, round(self.anomaly_ratio * normal_rows)) if self.anomaly_ratio else 0

    def draw(self, count: int, generator: torch.Generator) -> Tensor:
        return self.sampler(self.encoder, count, generator)

    def train_dataloader(self) -> Batches:
        device = self._device()
        normal, seen = self.fitting
        if normal.nbytes <= _IN_MEMORY_BYTES:
            normal, seen = normal.to(device), seen.to(device)
        rank, ranks = (self.trainer.global_rank, self.trainer.world_size) if self.trainer else (0, 1)
        synthetic, seeds = self.synthetic_count(len(normal)), partial(self._epoch_seeds, rank)
        passes = 1.0
        if self.epoch_steps:
            rows = self.epoch_steps * self.batch_size * ranks - 3  # each of the three kinds rounds up
            passes = min(max(rows, 1) / (len(normal) + len(seen) + synthetic), _MOST_PASSES)
        return Batches(normal, seen, synthetic, self.draw, self.batch_size, seeds, device, rank, ranks, passes)

    def val_dataloader(self) -> Batches:
        """The same rows in every epoch and on every rank. The loss weighs the classes, so n'/n does not matter here."""
        normal, seen = self.validation
        synthetic = max(len(normal), _FEWEST_VALIDATION_ANOMALIES) if self.anomaly_ratio else 0
        seeds = partial(Seeds, None, derive_seed(self.seed, Stream.VALIDATION))
        return Batches(normal, seen, synthetic, self.draw, max(self.batch_size, 2048), seeds, self._device())

    def _device(self) -> torch.device:
        return self.trainer.strategy.root_device if self.trainer else torch.device("cpu")

    def _epoch_seeds(self, rank: int) -> Seeds:
        epoch = self.trainer.current_epoch if self.trainer else 0
        synthetic = derive_seed(self.seed, Stream.SYNTHETIC, epoch if self.resample else 0, rank)
        return Seeds(derive_seed(self.seed, Stream.SHUFFLE, epoch), synthetic)
