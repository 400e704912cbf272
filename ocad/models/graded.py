"""The graded classifier, ocad's own method. The papers' theorems do not cover it."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, ClassVar, Self

import torch
from torch import Tensor

from ocad.data.base.batches import Batch
from ocad.data.base.module import DataModule
from ocad.errors import InputError, suggestion
from ocad.features.feature import NORM_ORDER, Kind
from ocad.models import prototypes
from ocad.models.base import NetworkModel
from ocad.models.cell_piece import COLUMNS_IN_FULL, affordable, cell_risk, cell_skill, layout
from ocad.models.checkpoint import migrated_file
from ocad.models.schedules import Cosine, Schedule
from ocad.networks.graded import Graded
from ocad.networks.graded.network import OF_KNOWN
from ocad.networks.graded.pieces import EncodedFeature
from ocad.seeding import Purpose, derive_seed
from ocad.settings import Count, FractionOrZero, NonNegative, Positive, SettingError, checked

PIECES = (
    *("cells", "new values", "stray values", "gaps", "changes", "disagreement", "residual", "ratio", "isolation"),
    *("mixture", "remoteness", "activity", "extremes", "likeness", "closeness"),
)
DENSE_WEIGHTS = {  # fitted by benchmarks/weights.py
    "cells": 1.55,
    "new values": 0.75,
    "stray values": 1.8,
    "gaps": 0.85,
    "changes": 0.85,
    "residual": 1.2,
    "ratio": 0.75,
    "mixture": 1.25,
}
SPARSE_WEIGHTS = {"cells": 0.2, "gaps": 1.2, "changes": 0.6, "disagreement": 0.6, "isolation": 5.0, "mixture": 1.5}
_NOT_FOR_LOGS = ("cells", "new values", "stray values", "residual", "ratio")  # they take much time, and add little
_DENSE, _SPARSE = 0.5, 0.7  # shares of cells that hold their column's usual value
_ORDER_FOR_COUNTS = 8  # of the norm of surprises. Most counts rise together, and would drown one that is far out
_SCALING_ROWS = 1024
_MOST_CONTAMINATION = 0.5


class GradedClassifier(NetworkModel):
    """Weighs evidence from a row's nearest normal rows, from the table as a whole, and from a cell classifier.

    Args:
        prototypes: The most normal rows that the network keeps to measure new ones against.
        pieces: The weights of single pieces of evidence, by name, in place of those that suit the rows.
        contamination: The largest share of the training rows that may be anomalies.
    """

    recipe: ClassVar[Mapping[str, Any]] = {
        "data.anomaly_ratio": 0.03,
        "data.batch_size": 256,
        "data.epoch_steps": 50,
        "trainer.max_epochs": 4,
    }
    known_weight = None  # its risk weighs them itself
    sees_gaps = True
    wants_origins_on_cpu = True
    network: Graded

    @checked
    def __init__(
        self,
        *,
        width: Count = 128,
        depth: Count = 3,
        prototypes: Count = 4096,
        pieces: dict[str, NonNegative] | None = None,
        contamination: FractionOrZero = 0.0,
        dropout: FractionOrZero = 0.0,
        learning_rate: Positive = 4e-3,
        weight_decay: NonNegative = 1e-2,
        **shared: Any,
    ) -> None:
        super().__init__(**shared)
        self.save_hyperparameters()
        self.pieces = {name.replace("_", " "): weight for name, weight in (pieces or {}).items()}
        if unknown := [name for name in self.pieces if name not in PIECES]:
            raise SettingError("pieces", f": there is no piece {unknown[0]}. {suggestion(unknown[0], PIECES)}")
        if contamination > _MOST_CONTAMINATION:
            raise SettingError("contamination", f"={contamination}: at least half of the rows must be normal.")
        self.width, self.depth, self.dropout = width, depth, dropout
        self.prototypes, self.contamination = prototypes, contamination
        self.learning_rate, self.weight_decay = learning_rate, weight_decay

    @classmethod
    def load_from_checkpoint(cls, checkpoint_path: Any, map_location: Any = None, *args: Any, **kwargs: Any) -> Self:
        """Lightning calls the constructor before any hook, and the stored keywords may be an earlier release's."""
        source = migrated_file(checkpoint_path, map_location, kwargs.get("weights_only"))
        return super().load_from_checkpoint(source, map_location, *args, **kwargs)

    def prepare(self, data: DataModule) -> None:
        if not data.synthetic_ratio:
            raise InputError("model=graded needs synthetic rows. Raise data.anomaly_ratio above 0.")
        self.encoder, self._inputs = data.encoder, _inputs(data)
        self._is_log = any(feature.kind is Kind.SLOW_COUNT for feature in data.stage.features.values())
        # A log's slow counts have already taken out its attackers. Trimming would take its rarer normal kinds instead.
        self._trimmed = 0.0 if self._is_log else self.contamination
        with _drawing_alike(data):
            self._population = prototypes.population(data, self.prototypes, self._trimmed)
            self._cleared = prototypes.cleared(data, self.prototypes // 4)
            self._known = prototypes.known(data)
        self.network = Graded(
            inputs=data.encoder.width,
            prototypes=min(len(self._population) + len(self._cleared), self.prototypes),
            known=len(self._known),
            cleared=len(self._cleared),
            width=self.width,
            depth=self.depth,
            dropout=self.dropout,
            layout=layout(data.encoder),
            weights=self._piece_weights(),
            order=_ORDER_FOR_COUNTS if any(each.is_count for each in data.stage.features.values()) else NORM_ORDER,
        )
        # It has a weight for each pair of numbers, which the few rows of a wide table's steps could not settle.
        self.network.cells.regression.requires_grad_(len(data.encoder.scalars) <= COLUMNS_IN_FULL)

    def _piece_weights(self) -> dict[str, float]:
        """In a sparse table even an odd row has close neighbours, so it matters more whether those are odd too."""
        sparsity = prototypes.sparsity(self._population, self.encoder)
        sparse = min(max((sparsity - _DENSE) / (_SPARSE - _DENSE), 0.0), 1.0)
        weights = {
            piece: (1 - sparse) * DENSE_WEIGHTS.get(piece, 0) + sparse * SPARSE_WEIGHTS.get(piece, 0)
            for piece in DENSE_WEIGHTS | SPARSE_WEIGHTS
        }
        # Where the prototypes are a small sample, a value that they lack is seldom new to the table.
        weights["stray values"] *= min(2 * self.prototypes / len(self._population), 1)
        if self._trimmed:  # hidden anomalies vouch for each other in all pieces but this one
            weights = {piece: weight / 3 for piece, weight in weights.items()} | {"remoteness": 6.0}
        if self._is_log:
            weights |= dict.fromkeys(_NOT_FOR_LOGS, 0.0)
        if _are_of_one_measure(self._inputs):
            weights = {}
        if any(feature.about.tail for feature in self._inputs):
            weights["extremes"] = 24.0
        elif any(feature.about.is_count for feature in self._inputs):
            weights["activity"] = 16.0
        weights |= {"likeness": 6.0, "closeness": 12.0} | self.pieces
        unused = () if len(self._known) else OF_KNOWN
        weights = {piece: weight for piece, weight in weights.items() if weight and piece not in unused}
        if not weights:
            raise InputError("model.pieces leaves no evidence to score these rows by.")
        return weights

    def on_fit_start(self) -> None:
        """The prototypes are always rows of the data in training, even if the weights came from a checkpoint."""
        with _drawing_alike(self._datamodule()):
            on_cpu = type(self.network)(**self.network.settings)
            chosen = prototypes.choose(self._population, self.prototypes - len(self._cleared))
            on_cpu.fit(torch.cat([chosen, self._cleared]), self._population, self._known, self._cleared, self._inputs)
            if not self.network.cells.regression.requires_grad:
                fitting = self._datamodule().fitting[0]
                on_cpu.cells.solve_regression(fitting[torch.randperm(len(fitting))[: len(self._population)]])
        trained = {name: weight for name, weight in self.network.named_parameters() if weight.requires_grad}
        self.network.load_state_dict(on_cpu.state_dict() | trained)

    def default_schedule(self) -> Schedule:
        return Schedule(Cosine)

    def is_settling(self) -> bool:
        """The schedule runs to its end."""
        return True

    def risk(self, batch: Batch) -> Tensor:
        network = self.network
        normal, seen, synthetic = batch.features.split(batch.counts())
        risk = cell_risk(network.cells, self.encoder, normal, synthetic)
        if network.known:
            risk = risk + network.known.risk(network.ranked(normal), network.ranked(seen))
        return risk

    @torch.no_grad()
    def conclude(self, data: DataModule) -> None:
        network, was_training = self.network, self.network.training
        samples = self._population, data.fitting[0], data.prepared_set.validation[0]
        normal, fitted, new = (rows[:_SCALING_ROWS].to(network.spread) for rows in samples)
        network.eval()
        judged = affordable(_SCALING_ROWS, self.encoder)
        network.allow_for_optimism(fitted[:judged], new[:judged])
        network.standardise(normal, self._skill_kept(data), exempt=self.pieces)
        network.relieve(normal, self._cleared.to(normal))
        network.train(was_training)

    def _skill_kept(self, data: DataModule) -> float:
        """The share of the cell classifier's skill that holds on held-out rows. A small table it learns by heart."""
        if "cells" not in self.network.pieces:
            return 0.0
        fitted, held_out = data.fitting[0], data.prepared_set.validation[0]
        with _drawing_alike(data):
            known, new = (cell_skill(self.network.cells, self.encoder, rows, fitted) for rows in (fitted, held_out))
        return min(new / known, 1.0) if min(known, new) > 0 else 0.0


def _inputs(data: DataModule) -> list[EncodedFeature]:
    columns = [data.encoder.columns[owner] for owner in data.encoder.owners]
    return [EncodedFeature(data.stage.feature(each.name), 2 * each.halves[0], 2 * each.halves[1]) for each in columns]


def _are_of_one_measure(inputs: list[EncodedFeature]) -> bool:
    """Then its surprise says all, and there are no values that could fail to go together."""
    return all(each.about.tail for each in inputs) and sum(each.about.kind is Kind.DEVIATION for each in inputs) <= 1


@contextmanager
def _drawing_alike(data: DataModule) -> Iterator[None]:
    """Every rank, and a run that is resumed, must choose the same rows."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(derive_seed(data.seed, Purpose.PROTOTYPES))
        yield
