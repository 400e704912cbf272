"""The base of every data set. It hands out batches."""

from collections.abc import Callable, Mapping, Sequence
from copy import copy, deepcopy
from functools import partial
from typing import Any, Self

import torch
from lightning.pytorch import LightningDataModule
from torch import Tensor

from ocad.data.batches import Batch, Batches, ScoringBatches
from ocad.data.dataset import DataSet
from ocad.data.drawing import BoundSampler
from ocad.data.prepared import IN_MEMORY_BYTES
from ocad.data.splits import Split
from ocad.networks import Network
from ocad.sampling import Sampler
from ocad.seeding import Purpose, derive_seed
from ocad.settings import Count, FollowsRecipe, Natural, NonNegative, checked

BATCH_KEYS = ("anomaly_ratio", "sampler", "sampler_args", "resample", "batch_size", "epoch_steps")
"""They decide what is made of the rows in training, and nothing about the rows themselves."""
_FEWEST_VALIDATION_ANOMALIES = 1024  # they cost nothing, and a handful would stop a small table at random
_MOST_PASSES = 200


class DataModule(DataSet, FollowsRecipe, LightningDataModule):
    """Subclasses give `read_train` and `read_test`. The constructor checks settings and reads nothing.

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
        seen: The groups of labelled anomalies to train on.
    """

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
        seed: Natural = 0,
    ) -> None:
        super().__init__()
        if "sampler" in self._chosen:  # or a recipe may yet name another
            BoundSampler.of(sampler, sampler_args)
        self.anomaly_ratio, self.resample = anomaly_ratio, resample
        self.sampler, self.sampler_args = sampler, sampler_args
        self.batch_size, self.epoch_steps = batch_size, epoch_steps
        self.seen, self.seed, self.max_rows, self._split = tuple(seen), seed, max_rows, split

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
        normal = _kept_near(self.fitting[0], device) if "normal" in sampler.wants else torch.empty(0)
        return partial(sampler.draw, self.encoder, normal, network)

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
        return Batches(normal, seen, synthetic, draw, self.batch_size, seeds, device, rank, ranks, passes)

    def val_dataloader(self) -> Batches:
        """The same rows in every epoch and on every rank. The loss weighs the classes, so n'/n does not matter here."""
        device = self._device()
        normal, seen = (_kept_near(rows, device) for rows in self.prepared_set.validation)
        synthetic = max(len(normal), _FEWEST_VALIDATION_ANOMALIES) if self.synthetic_ratio else 0
        seeds = None, derive_seed(self.seed, Purpose.VALIDATION)
        draw = self._drawing(device, None if self._first_network is None else self._first_network.to(device))
        return Batches(normal, seen, synthetic, draw, max(self.batch_size, 2048), lambda: seeds, device)

    def test_dataloader(self) -> ScoringBatches:
        return ScoringBatches(self.test, self.encoder)

    def predict_dataloader(self) -> ScoringBatches:
        return self.test_dataloader()

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        """A `Batch` is made on the device, but for its `origins`."""
        module = self.trainer and self.trainer.lightning_module
        if isinstance(batch, Batch) and getattr(module, "wants_origins_on_cpu", False):
            return batch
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
