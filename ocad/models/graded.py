"""The graded classifier, ocad's own method. The papers' theorems do not cover it."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, ClassVar

import torch
from torch import Tensor

from ocad.data.base import DataModule
from ocad.data.batches import SEEN, SYNTHETIC, Batch
from ocad.errors import InputError, suggestion
from ocad.models import prototypes
from ocad.models.module import NetworkModel
from ocad.models.optimising import Cosine, Schedule
from ocad.networks.graded import Graded
from ocad.networks.graded.combiner import OF_KNOWN
from ocad.sampling import graded, shuffled
from ocad.seeding import Purpose, derive_seed
from ocad.settings import Count, FractionOrZero, NonNegative, Positive, SettingError, checked

PIECES = (
    *("level", "new values", "gaps", "changes", "disagreement", "residual", "ratio", "isolation", "mixture"),
    *("remoteness", "activity", "likeness", "closeness"),
)
_SCALING_ROWS = 1024
_MOST_KNOWN = 256
_MOST_CONTAMINATION = 0.5
_DENSE, _SPARSE = 0.5, 0.8  # shares of cells that hold their column's usual value


class GradedClassifier(NetworkModel):
    """Learns to tell how far a normal row was corrupted, and adds evidence from its nearest normal rows.

    Args:
        levels: The steps from the data to the synthetic anomalies, both included.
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

    def prepare(self, data: DataModule) -> None:
        if not data.synthetic_ratio:
            raise InputError("model=graded needs synthetic rows. Raise data.anomaly_ratio above 0.")
        self.encoder, self._counts = data.encoder, list(filter(data.stage.is_count, data.encoder.names))
        with _drawing_alike(data):
            self._population = prototypes.population(data, self.prototypes, self.contamination)
            self._cleared = prototypes.cleared(data, self.prototypes // 4)
            known = torch.cat([data.fitting[1], data.prepared_set.validation[1]])
            self._known = known[torch.randperm(len(known))[:_MOST_KNOWN]]
        sizes = data.encoder.width, min(len(self._population) + len(self._cleared), self.prototypes), len(self._known)
        self.network = Graded(
            *sizes, self.width, self.depth, self.levels, self.dropout, self._piece_weights(), len(self._cleared)
        )

    def on_fit_start(self) -> None:
        """The prototypes are always rows of the data in training, even if the weights came from a checkpoint."""
        with _drawing_alike(self._datamodule()):
            on_cpu = Graded(**self.network.settings)
            chosen = torch.cat(
                [prototypes.choose(self._population, self.prototypes - len(self._cleared)), self._cleared]
            )
            on_cpu.fit(chosen, self._population, self._known)
        on_cpu.surprise = prototypes.surprise(chosen, self.encoder)
        if on_cpu.cleared:
            on_cpu.cleared.fit(self._cleared, chosen)
        if "activity" in on_cpu.pieces:
            on_cpu.activity_scale = prototypes.activity_scale(self._population, self.encoder, self._counts)
        self.network.load_state_dict(on_cpu.state_dict() | dict(self.network.named_parameters()))

    def _piece_weights(self) -> dict[str, float]:
        """In a sparse table even an odd row has close neighbours, so it matters more whether those are odd too."""
        classifier, neighbours, whole = sum(self.weights[:2]), self.weights[2], self.weights[3]
        sparse = min(max((prototypes.sparsity(self._population) - _DENSE) / (_SPARSE - _DENSE), 0.0), 1.0)
        weights: dict[str, float] = {
            "level": classifier,
            "new values": 0.75 * neighbours * (1 - sparse),
            "gaps": 0.6 * neighbours,
            "changes": 0.3 * neighbours,
            "disagreement": 0.3 * neighbours,
            "residual": 0.45 * neighbours * (1 - sparse),
            "ratio": 0.35 * neighbours * (1 - sparse),
            "isolation": 2 * neighbours * sparse,
            "mixture": 6 * whole,
        }
        if self.contamination:  # hidden anomalies vouch for each other in all pieces but this one
            weights = {piece: weight / 3 for piece, weight in weights.items()} | {"remoteness": 24 * whole}
        if self._counts:
            weights["activity"] = 64 * whole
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
        origins, network = batch.origins.cpu(), self.network
        counts = [int(kind.sum()) for kind in (origins >= 0, origins == SEEN, origins == SYNTHETIC)]
        normal, seen, synthetic = network.ranks(batch.features).split(counts)
        levels = torch.randint(self.levels, (len(normal),), device=self.device)
        corrupted = graded(self.encoder, normal, shuffled(self.encoder, normal), levels / (self.levels - 1))
        rows = network.ranks.snapped(torch.cat([corrupted, synthetic]))
        logits = network.logits(rows, sources=torch.cat([normal, synthetic]))
        targets = torch.cat([levels, levels.new_full((len(synthetic),), self.levels - 1)])
        risk = torch.nn.functional.cross_entropy(logits, targets, reduction="sum") / max(len(rows), 1)
        return risk + network.known.risk(normal, seen) if network.known else risk

    @torch.no_grad()
    def conclude(self, data: DataModule) -> None:
        was_training = self.network.training
        normal = self._population[:_SCALING_ROWS].to(self.network.spread)
        self.network.eval().standardise(normal)
        self.network.relieve(normal, self._cleared.to(normal))
        self.network.train(was_training)


@contextmanager
def _drawing_alike(data: DataModule) -> Iterator[None]:
    """Every rank, and a run that is resumed, must choose the same rows."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(derive_seed(data.seed, Purpose.PROTOTYPES))
        yield
