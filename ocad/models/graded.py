"""The graded classifier, ocad's own method. The papers' theorems do not cover it."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, ClassVar

import torch
from torch import Tensor

from ocad.compat.run_folders import weights_without_cells
from ocad.data.base.batches import Batch
from ocad.data.base.module import DataModule
from ocad.errors import InputError, suggestion
from ocad.features.feature import Kind
from ocad.models import prototypes
from ocad.models.cells import cell_risk, layout
from ocad.models.module import NetworkModel
from ocad.models.optimising import Cosine, Schedule
from ocad.networks.graded import Graded
from ocad.networks.graded.combiner import OF_KNOWN
from ocad.sampling import graded, shuffled
from ocad.seeding import Purpose, derive_seed
from ocad.settings import Count, FractionOrZero, NonNegative, Positive, SettingError, checked

PIECES = (
    *("cells", "new values", "stray values", "gaps", "changes", "disagreement", "residual", "ratio", "isolation"),
    *("mixture", "level", "remoteness", "activity", "extremes", "likeness", "closeness"),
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
_NOT_FOR_LOGS = ("new values", "stray values", "residual", "ratio")  # they take much of the time, and add little
_DENSE, _SPARSE = 0.5, 0.7  # shares of cells that hold their column's usual value
_SCALING_ROWS = 1024
_MOST_KNOWN = 256
_MOST_CONTAMINATION = 0.5


class GradedClassifier(NetworkModel):
    """Weighs evidence from a row's nearest normal rows, from the table as a whole, and from a cell classifier.

    Args:
        levels: For the piece `level`, the steps from the data to the synthetic anomalies, both included.
        prototypes: The most normal rows that the network keeps to measure new ones against.
        weights: The first two together weigh the classifier, the third the evidence from neighbours, and the fourth
            that from the table as a whole.
        pieces: The weights of single pieces of evidence, by name, in place of those that follow from `weights`.
        contamination: The largest share of the training rows that may be anomalies.
    """

    recipe: ClassVar[Mapping[str, Any]] = {
        "data.anomaly_ratio": 0.03,
        "data.batch_size": 256,
        "data.epoch_steps": 50,
        "trainer.max_epochs": 4,
    }
    sees_gaps = True
    wants_origins_on_cpu = True
    network: Graded

    @checked
    def __init__(
        self,
        *,
        width: Count = 128,
        depth: Count = 3,
        levels: Count = 8,
        prototypes: Count = 4096,
        weights: tuple[NonNegative, NonNegative, NonNegative, NonNegative] = (1.0, 1.0, 2.0, 0.25),
        pieces: dict[str, NonNegative] | None = None,
        contamination: FractionOrZero = 0.0,
        dropout: FractionOrZero = 0.0,
        learning_rate: Positive = 4e-3,
        weight_decay: NonNegative = 1e-2,
        **shared: Any,
    ) -> None:
        super().__init__(**shared)
        self.save_hyperparameters()
        if levels < 2:
            raise SettingError("levels", f"={levels}: it takes at least 2, the data and the uniform measure.")
        if not any(weights):
            raise SettingError("weights", " are all 0, which leaves no evidence to score by.")
        self.pieces = {name.replace("_", " "): weight for name, weight in (pieces or {}).items()}
        if unknown := [name for name in self.pieces if name not in PIECES]:
            raise SettingError("pieces", f": there is no piece {unknown[0]}. {suggestion(unknown[0], PIECES)}")
        if contamination > _MOST_CONTAMINATION:
            raise SettingError("contamination", f"={contamination}: at least half of the rows must be normal.")
        self.width, self.depth, self.levels, self.prototypes, self.dropout = width, depth, levels, prototypes, dropout
        self.weights, self.contamination = list(weights), contamination
        self.learning_rate, self.weight_decay = learning_rate, weight_decay
        self._former_weights: dict[str, float] | None = None

    def prepare(self, data: DataModule) -> None:
        if not data.synthetic_ratio:
            raise InputError("model=graded needs synthetic rows. Raise data.anomaly_ratio above 0.")
        features = list(map(data.stage.feature, data.encoder.names))
        self.encoder, self._counts = data.encoder, [feature.name for feature in features if feature.is_count]
        self._tails = {feature.name: feature.tail for feature in features if feature.tail}
        self._is_log = any(feature.kind is Kind.SLOW_COUNT for feature in data.stage.features.values())
        # A log's slow counts have already taken out its attackers. Trimming would take its rarer normal kinds instead.
        self._trimmed = 0.0 if self._is_log else self.contamination
        with _drawing_alike(data):
            self._population = prototypes.population(data, self.prototypes, self._trimmed)
            self._cleared = prototypes.cleared(data, self.prototypes // 4)
            known = torch.cat([data.fitting[1], data.prepared_set.validation[1]])
            self._known = known[torch.randperm(len(known))[:_MOST_KNOWN]]
        self.network = Graded(
            inputs=data.encoder.width,
            prototypes=min(len(self._population) + len(self._cleared), self.prototypes),
            known=len(self._known),
            width=self.width,
            depth=self.depth,
            levels=self.levels,
            dropout=self.dropout,
            weights=self._former_weights or self._piece_weights(),
            cleared=len(self._cleared),
            layout=None if self._former_weights else layout(data.encoder),
        )

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """A network from before the cell classifier goes on as it was."""
        self._former_weights = weights_without_cells(checkpoint)
        super().on_load_checkpoint(checkpoint)
        if self._former_weights and self._trainer and self.trainer.state.fn == "fit":
            # Its repeated rows may be split otherwise by now, and fitting makes the prototypes anew in any case.
            learnt = {name: checkpoint["state_dict"][name] for name, _ in self.named_parameters()}
            checkpoint["state_dict"] = self.state_dict() | learnt

    def on_fit_start(self) -> None:
        """The prototypes are always rows of the data in training, even if the weights came from a checkpoint."""
        with _drawing_alike(self._datamodule()):
            on_cpu = type(self.network)(**self.network.settings)
            chosen = torch.cat(
                [prototypes.choose(self._population, self.prototypes - len(self._cleared)), self._cleared]
            )
            if on_cpu.cells:
                on_cpu.emphasis = prototypes.emphasis(self._population, self.encoder)
            on_cpu.fit(chosen, self._population, self._known)
        on_cpu.surprise = prototypes.surprise(chosen, self.encoder)
        if on_cpu.cleared:
            on_cpu.cleared.fit(self._cleared, chosen)
        if "activity" in on_cpu.pieces:
            on_cpu.activity_scale = prototypes.activity_scale(self._population, self.encoder, self._counts)
        if "extremes" in on_cpu.pieces:
            on_cpu.tails = prototypes.tails(self._population, self.encoder, self._tails)
        self.network.load_state_dict(on_cpu.state_dict() | dict(self.network.named_parameters()))

    def _piece_weights(self) -> dict[str, float]:
        """In a sparse table even an odd row has close neighbours, so it matters more whether those are odd too."""
        sparsity = prototypes.sparsity(self._population, self.encoder)
        sparse = min(max((sparsity - _DENSE) / (_SPARSE - _DENSE), 0.0), 1.0)
        classifier, neighbours, whole = sum(self.weights[:2]) / 2, self.weights[2] / 2, 4 * self.weights[3]
        weights = {}
        for piece in DENSE_WEIGHTS | SPARSE_WEIGHTS:
            usual = (1 - sparse) * DENSE_WEIGHTS.get(piece, 0) + sparse * SPARSE_WEIGHTS.get(piece, 0)
            weights[piece] = usual * {"cells": classifier, "mixture": whole}.get(piece, neighbours)
        # Where the prototypes are a small sample, a value that they lack is seldom new to the table.
        weights["stray values"] *= min(2 * self.prototypes / len(self._population), 1)
        if self._trimmed:  # hidden anomalies vouch for each other in all pieces but this one
            weights = {piece: weight / 3 for piece, weight in weights.items()} | {"remoteness": 6 * whole}
        if self._is_log:
            weights |= dict.fromkeys(_NOT_FOR_LOGS, 0.0)
        if self._tails:
            weights["extremes"] = 24 * whole
        elif self._counts:
            weights["activity"] = 16 * whole
        weights |= {"likeness": 6.0, "closeness": 12.0} | self.pieces
        unused = () if len(self._known) else OF_KNOWN
        weights = {piece: weight for piece, weight in weights.items() if weight and piece not in unused}
        if not weights:
            raise InputError("model.pieces leaves no evidence to score these rows by.")
        return weights

    def default_schedule(self) -> Schedule:
        return Schedule(Cosine)

    def is_settling(self) -> bool:
        """The schedule runs to its end."""
        return True

    def risk(self, batch: Batch) -> Tensor:
        network, risks = self.network, []
        normal, seen, synthetic = batch.features.split(batch.counts())
        if network.classify:
            risks.append(self._level_risk(network.ranks(normal), network.ranks(synthetic)))
        if network.cells:
            risks.append(cell_risk(network.cells, self.encoder, normal, synthetic))
        if network.known:
            risks.append(network.known.risk(network.ranked(normal), network.ranked(seen)))
        return torch.stack(risks).sum()

    def _level_risk(self, normal: Tensor, synthetic: Tensor) -> Tensor:
        network = self.network
        levels = torch.randint(self.levels, (len(normal),), device=self.device)
        corrupted = graded(self.encoder, normal, shuffled(self.encoder, normal), levels / (self.levels - 1))
        rows, sources = network.ranks.snapped(torch.cat([corrupted, synthetic])), torch.cat([normal, synthetic])
        logits = network.logits(rows * network.emphasis, sources * network.emphasis)
        targets = torch.cat([levels, levels.new_full((len(synthetic),), self.levels - 1)])
        return torch.nn.functional.cross_entropy(logits, targets, reduction="sum") / max(len(rows), 1)

    @torch.no_grad()
    def conclude(self, data: DataModule) -> None:
        was_training = self.network.training
        normal = self._population[:_SCALING_ROWS].to(self.network.spread)
        self.network.eval()
        if cells := self.network.cells:
            parts = data.fitting[0], data.prepared_set.validation[0]
            fitted, new = (cells.anomaly_score(rows[:_SCALING_ROWS].to(normal)).median() for rows in parts)
            self.network.optimism[1] = (new - fitted).relu()
        self.network.standardise(normal)
        self.network.relieve(normal, self._cleared.to(normal))
        self.network.train(was_training)


@contextmanager
def _drawing_alike(data: DataModule) -> Iterator[None]:
    """Every rank, and a run that is resumed, must choose the same rows."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(derive_seed(data.seed, Purpose.PROTOTYPES))
        yield
