"""The base of every data set. It splits and encodes what a subclass reads, and hands out batches."""

from collections.abc import Callable, Mapping, Sequence
from copy import copy, deepcopy
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import numpy as np
import torch
from lightning.pytorch import LightningDataModule
from torch import Tensor

from ocad.data.base.batches import Batch, Batches, ScoringBatches
from ocad.data.base.bound_sampler import BoundSampler
from ocad.data.base.known import Anomalies, all_of_groups, only_some
from ocad.data.base.labelled import Labelled
from ocad.data.base.prepared import IN_MEMORY_BYTES, Prepared, TrainingSet, counted_rows
from ocad.data.base.splits import (
    FEWEST_ROWS,
    Parts,
    Split,
    originals,
    split_as_published,
    split_normal,
    split_seen,
    with_false_alerts,
)
from ocad.encoding import Encoder
from ocad.encoding.cells import CellEncoder
from ocad.features.packets import PacketFeatures
from ocad.features.stage import Stage
from ocad.gpus import sent
from ocad.networks import Network
from ocad.sampling import Sampler
from ocad.seeding import Purpose, derive_seed
from ocad.settings import Count, FollowsRecipe, Natural, NonNegative, checked
from ocad.tables import Role, Rows, Table

if TYPE_CHECKING:
    from ocad.detector import Detector

BATCH_KEYS = ("anomaly_ratio", "sampler", "sampler_args", "resample", "batch_size", "epoch_steps")
"""They decide what is made of the rows in training, and nothing about the rows themselves."""
_FEWEST_VALIDATION_ANOMALIES = 1024  # they cost nothing, and a handful would stop a small table at random
_MOST_PASSES = 200
_MOST_TIMED_CALIBRATION_ROWS = 1 << 16


class DataModule(FollowsRecipe, LightningDataModule):
    """Subclasses give `read_train` and `read_test`. The constructor checks settings and reads nothing.

    It reads when it is first asked, and keeps three values: `training_set`, `prepared_set` and `test`.
    A key that the caller leaves out follows the recipe of the model in training.

    Args:
        anomaly_ratio: n'/n, the synthetic rows for each normal one. None is 1, or 0 once any anomalies are seen.
        sampler: The name of a function in `ocad.sampling`, or a function like those.
        sampler_args: Its own keys.
        resample: Whether each epoch gets new synthetic rows.
        batch_size: Real and synthetic rows together, on each device.
        epoch_steps: The batches in an epoch, if not one pass over the rows. No row comes over 200 times in one.
        split: Whether the parts of the normal rows are taken at random or in file order.
        max_rows: n, the most normal rows to fit on.
        seen: The groups of labelled anomalies to train on. `known` stands for the `known` ones, of any group.
        known: How many labelled anomalies training has of those groups, if not all. With nothing seen they are of
            any group, and only measure `dev_aupr`.
        protocol: `published` keeps no rows to calibrate on, and fits on all that the model does not validate on.
    """

    categories: ClassVar[Mapping[str, Sequence[str]]] = {}
    """The categories of the columns for which the data set declares them."""
    infers_roles = False
    """Whether the columns' roles are guessed, and so must be shown."""
    is_stream = False
    """Whether the test rows are in time order, so that a plot over them means something."""
    may_hold_copies = True
    """Whether rows may have been duplicated, so that the copies must be kept out of calibration."""

    known_weight: float | None = None
    """The seen anomalies' part of their class's weight beside synthetic ones, as the model in training wants it."""
    fits_all = False
    """Whether the validation rows are among those that fit."""

    _wants_cells = False
    _borrowed: tuple[Encoder, Stage] | None = None
    _training_set: TrainingSet | None = None
    _prepared_set: Prepared | None = None
    _test_set: Labelled | None = None
    _first_network: Network | None = None

    @checked
    def __init__(
        self,
        *,
        anomaly_ratio: NonNegative | None = 1.0,
        sampler: str | Sampler = "support",
        sampler_args: Mapping[str, Any] | None = None,
        resample: bool = True,
        batch_size: Count = 1024,
        epoch_steps: Count | None = None,
        split: Split | None = None,
        max_rows: Count | None = None,
        seen: Sequence[str] = (),
        known: Natural | None = None,
        protocol: Literal["default", "published"] = "default",
        seed: Natural = 0,
    ) -> None:
        super().__init__()
        if "sampler" in self._chosen:  # or a recipe may yet name another
            BoundSampler.of(sampler, sampler_args)
        self.anomaly_ratio, self.resample = anomaly_ratio, resample
        self.sampler, self.sampler_args = sampler, sampler_args
        self.batch_size, self.epoch_steps = batch_size, epoch_steps
        self.seen, self.known = () if known == 0 else tuple(seen), known
        self.protocol, self.seed, self.max_rows, self._split = protocol, seed, max_rows, split

    # What a data set gives

    def read_train(self) -> Labelled:
        """The training rows. Labelled anomalies among them are used only if their group is `seen`."""
        raise NotImplementedError

    def read_test(self) -> Labelled:
        raise NotImplementedError

    def read_test_for(self, encoder: Encoder) -> Labelled:
        """For test rows that are needed before this has settled its own `encoder`."""
        return self.read_test()

    def read_training_set(self, stage: Stage | None) -> TrainingSet:
        """`stage` is a trained network's, if there is one to follow."""
        train = self.read_train()
        roles = self.roles(train.rows.table)
        stage = stage or PacketFeatures.fit(train.rows, roles)
        return TrainingSet(train, roles, stage, self._split or ("ordered" if self.is_stream else "random"))

    def roles(self, table: Table) -> dict[str, Role]:
        return {name: Role.NUMBER if table.is_numeric(name) else Role.CATEGORY for name in table.names}

    def read_known(self, encoder: Encoder, stage: Stage) -> list[Rows]:
        return []

    def fit_encoder(self, read: TrainingSet, parts: Parts) -> Encoder:
        if self.checks_cells:
            return CellEncoder.of(parts.fit, counted_rows(read, parts), read.roles, checks_keys=not read.stage.features)
        return Encoder.fit(parts.fit, read.roles, self.categories, held_out=[parts.validation])

    def remarks(self) -> list[str]:
        """What a user should know about these rows before trusting a result."""
        return []

    def measure(self, detector: "Detector") -> dict[str, float]:
        """Metrics that only this data set can give."""
        return {}

    # What it gets

    @property
    def test_seed(self) -> int:
        """For a data set that has to hold out its own test rows."""
        return derive_seed(self.seed, Purpose.TEST)

    @property
    def training_set(self) -> TrainingSet:
        if self._training_set is None:
            self._training_set = self.read_training_set(self._borrowed[1] if self._borrowed else None)
        return self._training_set

    @property
    def prepared_set(self) -> Prepared:
        if self._prepared_set is None:
            self._prepared_set = _prepare(self, self.training_set, self._borrowed[0] if self._borrowed else None)
        return self._prepared_set

    @property
    def test(self) -> Labelled:
        if self._test_set is None:
            test = self.read_test()
            if self.known and len(taken := self.prepared_set.anomalies.from_test):
                test = test[np.delete(np.arange(len(test)), taken)]
            self._test_set = test
        return self._test_set

    @property
    def train(self) -> Labelled:
        return self.training_set.train

    @property
    def stage(self) -> Stage:
        return self._borrowed[1] if self._borrowed else self.training_set.stage

    @property
    def encoder(self) -> Encoder:
        return self._borrowed[0] if self._borrowed else self.prepared_set.encoder

    @property
    def normal(self) -> Parts:
        return self.prepared_set.normal

    @property
    def fitting(self) -> tuple[Tensor, Tensor]:
        return self.prepared_set.fitting

    @property
    def seen_groups(self) -> tuple[str, ...]:
        """Those of which the model is shown any anomaly."""
        return self.seen if self.known is None else tuple(self.prepared_set.anomalies.seen.anomaly_groups)

    def calibration_rows(self, network: Network) -> Rows:
        """Rows with a time were each judged by others alone. So all set the threshold, if the network is fair."""
        read = self.prepared_set.read
        if not (read.stage.grain.is_timed and network.is_impartial):
            return self.normal.calibration
        rows = read.with_spare(read.train.rows[~read.train.is_anomaly])
        return rows[~read.stage.unfit_to_calibrate(rows.whole())].spread(_MOST_TIMED_CALIBRATION_ROWS)

    def split_rows(self, rows: Rows, names: Sequence[str], split: Split) -> Parts:
        """Normal ones. Those that are equal in the columns `names` may be copies."""
        seed = derive_seed(self.seed, Purpose.SPLIT)
        if self.protocol == "published":
            return split_as_published(rows, split, seed, self.max_rows, self.fits_all)
        copied = originals(rows, names) if self.may_hold_copies and len(rows) >= FEWEST_ROWS else None
        return split_normal(rows, split, seed, self.max_rows, copied)

    def check(self) -> None:
        """Read everything now, so that a bad file is named before training and not after it."""
        encoder = self.prepared_set.encoder
        for chunk in islice(self.test.rows.chunks(), 1):
            encoder.match(chunk)

    def mark_gaps(self, is_wanted: bool) -> None:
        """As the model in training wants it. A borrowed encoder stays as it is."""
        if not self._borrowed and self.encoder.marks_gaps != is_wanted:
            self._prepared_set = self.prepared_set.with_other_gaps

    @property
    def checks_cells(self) -> bool:
        """Whether its rows are read and encoded for a model that looks for wrong cells."""
        return isinstance(self._borrowed[0], CellEncoder) if self._borrowed else self._wants_cells

    def check_cells(self, is_wanted: bool) -> None:
        """As the model in training wants it."""
        if is_wanted != self._wants_cells:
            self._wants_cells = is_wanted
            self._training_set = self._prepared_set = self._test_set = None

    def hold_out_validation(self, is_needed: bool) -> None:
        """As the model in training wants it. The default protocol gives all models the same rows."""
        fits_all = self.protocol == "published" and not is_needed
        if fits_all != self.fits_all:
            self.fits_all, self._prepared_set = fits_all, None

    def borrow(self, trained: tuple[Encoder, Stage] | None) -> None:
        """Make and encode rows as a trained network expects, or with None as these rows themselves suggest."""
        is_own = self._prepared_set is not None and trained == (self.encoder, self.stage)
        if trained != self._borrowed and not is_own:
            self._borrowed = trained
            self._training_set = self._prepared_set = self._test_set = None

    def with_seed(self, seed: int) -> Self:
        """The same rows and split, with other weights, order and synthetic rows."""
        prepared, other = self.prepared_set, copy(self)
        other.seed, other._training_set, other._prepared_set = seed, prepared.read, prepared
        return other

    def with_rows_of(self, other: Self) -> Self:
        """These `BATCH_KEYS`, with all that `other` has read. Its other settings must be the same."""
        joined = copy(other)
        for key in (*BATCH_KEYS, "_chosen", "_followed"):
            setattr(joined, key, getattr(self, key))
        return joined

    # Its batches

    @property
    def synthetic_ratio(self) -> float:
        if self.anomaly_ratio is None:
            return 0.0 if self.seen else 1.0
        return self.anomaly_ratio

    def synthetic_count(self, normal_rows: int) -> int:
        return max(1, round(self.synthetic_ratio * normal_rows)) if self.synthetic_ratio else 0

    @property
    def bound_sampler(self) -> BoundSampler:
        return BoundSampler.of(self.sampler, self.sampler_args)

    def draw(self, count: int, generator: torch.Generator) -> Tensor:
        """Synthetic rows, outside any training."""
        return self._drawing(generator.device, None)(count, generator)

    def validate_against(self, network: Network) -> None:
        """For validation, a sampler gets the network as it is now, so that the rows are the same in each epoch."""
        self._first_network = deepcopy(network) if "network" in self.bound_sampler.wants else None

    def _drawing(self, device: torch.device, network: Network | None) -> Callable[[int, torch.Generator], Tensor]:
        sampler = self.bound_sampler
        real = zip(("normal", "seen"), self.fitting, strict=True)
        wanted = {name: _kept_near(rows, device) for name, rows in real if name in sampler.wants}
        return partial(sampler.draw, self.encoder, wanted, network)

    def train_dataloader(self) -> Batches:
        device = self._device()
        normal, seen = (_kept_near(rows, device) for rows in self.fitting)
        rank, ranks = (self.trainer.global_rank, self.trainer.world_size) if self.trainer else (0, 1)
        synthetic, seeds = self.synthetic_count(len(normal)), partial(self._epoch_seeds, rank)
        passes = 1.0
        if self.epoch_steps:
            rows = self.epoch_steps * self.batch_size * ranks - 3  # each of the three kinds rounds up
            passes = min(max(rows, 1) / (len(normal) + len(seen) + synthetic), _MOST_PASSES)
        draw = self._drawing(device, getattr(self.trainer.lightning_module, "network", None) if self.trainer else None)
        return Batches(
            normal, seen, synthetic, draw, self.batch_size, seeds, device, rank, ranks, passes, self.known_weight
        )

    def val_dataloader(self) -> Batches:
        """The same rows in every epoch and on every rank. The loss weighs the classes, so n'/n does not matter here."""
        device = self._device()
        normal, seen = (_kept_near(rows, device) for rows in self.prepared_set.validation)
        synthetic = max(len(normal), _FEWEST_VALIDATION_ANOMALIES) if self.synthetic_ratio else 0
        seeds = None, derive_seed(self.seed, Purpose.VALIDATION)
        draw = self._drawing(device, None if self._first_network is None else self._first_network.to(device))
        size = max(self.batch_size, 2048)
        return Batches(normal, seen, synthetic, draw, size, lambda: seeds, device, known_weight=self.known_weight)

    def test_dataloader(self) -> ScoringBatches:
        return ScoringBatches(self.test, self.encoder)

    def predict_dataloader(self) -> ScoringBatches:
        return self.test_dataloader()

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        """A `Batch` is made on the device, but for its `origins`."""
        module = self.trainer and self.trainer.lightning_module
        if isinstance(batch, Batch):
            stays = getattr(module, "wants_origins_on_cpu", False)
            return batch if stays else batch._replace(origins=sent(batch.origins, device))
        return super().transfer_batch_to_device(batch, device, dataloader_idx)

    def _device(self) -> torch.device:
        return self.trainer.strategy.root_device if self.trainer else torch.device("cpu")

    def _epoch_seeds(self, rank: int) -> tuple[int, int]:
        # To overfit, the Trainer takes the first batches of each epoch, so those must be the same ones.
        overfits = getattr(self.trainer, "overfit_batches", 0)
        epoch = self.trainer.current_epoch if self.trainer and not overfits else 0
        synthetic = derive_seed(self.seed, Purpose.SYNTHETIC, epoch if self.resample else 0, rank)
        return derive_seed(self.seed, Purpose.SHUFFLE, epoch), synthetic


def _kept_near(rows: Tensor, device: torch.device) -> Tensor:
    """On the device if they take at most half of its free memory. Otherwise each batch is sent on its own."""
    room = torch.cuda.mem_get_info(device)[0] // 2 if device.type == "cuda" else IN_MEMORY_BYTES
    return rows.to(device) if rows.nbytes <= room else rows


def _prepare(data: DataModule, read: TrainingSet, encoder: Encoder | None) -> Prepared:
    """Without an `encoder` to follow, one is fitted."""
    train, verdicts = read.train, read.verdicts
    rows = train.rows[~train.is_anomaly]
    normal = data.split_rows(rows, read.telling_columns, read.split)
    if read.spare:
        normal = replace(normal, calibration=_with_spare(read, rows, normal.calibration))
    if False in verdicts:
        normal = with_false_alerts(normal, verdicts[False])
    encoder = encoder or data.fit_encoder(read, normal)
    anomalies = _labelled_anomalies(data, read, encoder)
    seen = split_seen(anomalies.seen.rows, read.split, derive_seed(data.seed, Purpose.SPLIT, 1))
    if data.fits_all:
        seen = anomalies.seen.rows, seen[1][:0]
    known = [*data.read_known(encoder, read.stage), *([verdicts[True]] if True in verdicts else [])]
    return Prepared(read, encoder, normal, anomalies, seen, known, verdicts, data.fits_all)


def _labelled_anomalies(data: DataModule, read: TrainingSet, encoder: Encoder) -> Anomalies:
    if data.known is None:
        return all_of_groups(read.train, data.seen)
    if data.known == 0:
        return Anomalies(read.train[:0], read.train[:0])
    read_test, seed = partial(data.read_test_for, encoder), derive_seed(data.seed, Purpose.KNOWN)
    return only_some(data.known, read.train, read_test, data.seen, read.split, seed)


def _with_spare(read: TrainingSet, normal: Rows, calibration: Rows) -> Rows:
    """But for the copies of rows that train."""
    both = read.with_spare(normal)
    copied = originals(both, read.telling_columns)
    is_spare = ~np.isin(both.index, normal.index)
    of_training = copied[~is_spare & ~np.isin(both.index, calibration.index)]
    return both.table.rows(np.r_[calibration.index, both.index[is_spare & ~np.isin(copied, of_training)]])
