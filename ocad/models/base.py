"""What every model is, and the LightningModule that each one with a network is."""

import logging
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar

import torch
from lightning.pytorch import LightningModule
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau
from torchmetrics import MeanMetric

from ocad.data.base.batches import Batch, ScoringBatch
from ocad.data.base.module import DataModule
from ocad.encoding import Encoded
from ocad.errors import InputError, listing
from ocad.evaluation.metrics import Ranking, development_figures
from ocad.models.checkpoint import CheckpointEntry, Inputs, add_entry, keep_plain_hyperparameters, migrate
from ocad.models.schedules import Schedule
from ocad.networks import Network
from ocad.scoring.calibration import DEFAULT_FPR
from ocad.scoring.scorer import Scorer
from ocad.settings import checked

if TYPE_CHECKING:
    from ocad.detector import Detector

log = logging.getLogger(__name__)


class Model:
    """The constructor checks settings and reads nothing."""

    recipe: ClassVar[Mapping[str, Any]] = {}
    """The `data.*` and `trainer.*` defaults that the method changes."""
    guard = False
    network: Network
    remarks: Sequence[str] = ()
    """What a report on this model must say."""
    sees_gaps = False
    """Whether it wants a feature that marks each gap in a number, beside the median that stands in for it."""
    checks_cells = False
    """Whether it looks for wrong cells, and so wants them as they are written, the malformed ones too."""
    trains_on_all_anomalies = False
    """Whether it learns from anomalies that are not `seen`, which leaves none to measure `dev_aupr` on."""
    needs_validation = True
    """Whether held-out rows have a say in its training. If not, the published protocol lets it fit on those too."""
    uses_labels = True
    """Whether it learns from the labelled anomalies that it is given."""
    known_weight: float | None = 0.5
    """The known anomalies' part of their class's weight, beside synthetic ones. With None, every row counts alike."""

    def instruct(self, data: DataModule) -> None:
        """Tell the data what this model wants of it. Nothing is read."""
        data.follow(self.recipe, "data")
        data.check_cells(self.checks_cells)
        data.hold_out_validation(self.needs_validation)
        data.known_weight = self.known_weight

    def prepare(self, data: DataModule) -> None:
        """Make `network` for this data. A model that needs no training loop is done after this."""
        raise NotImplementedError


class NetworkModel(Model, LightningModule):
    """A model trained by gradient descent. Subclasses give `prepare` and `risk`.

    It makes its network when the Trainer sets it up, and keeps any weights that it has by then.

    Args:
        guard: Whether rows are clipped to the training range, and scored higher for lying beyond it.
        optimizer: Makes an optimizer of the parameters, in place of `default_optimizer`.
        scheduler: Makes a scheduler of the optimizer, in place of `default_schedule`.
    """

    learning_rate = 1e-3
    weight_decay = 0.0
    wants_origins_on_cpu = False
    """Whether a batch's `origins` stay there, where counting the kinds of row does not wait for the device."""
    scores_need_conclusion = True
    """Whether `conclude` changes its scores. If not, it is called only before the weights are saved or used."""

    @checked
    def __init__(
        self,
        *,
        guard: bool = True,
        optimizer: Callable[..., Optimizer] | None = None,
        scheduler: Callable[..., LRScheduler] | Schedule | None = None,
    ) -> None:
        super().__init__()
        self.save_hyperparameters("guard")
        if (optimizer or scheduler) and type(self).configure_optimizers is not NetworkModel.configure_optimizers:
            raise InputError(
                f"{type(self).__name__} has a configure_optimizers of its own, which would ignore optimizer= and "
                "scheduler=.\nGive it default_optimizer and default_schedule instead."
            )
        self.guard, self._make_optimizer = guard, optimizer
        self._chosen_schedule = Schedule(scheduler) if callable(scheduler) else scheduler
        self._rankings = nn.ModuleDict(
            {f"{stage}_{name}": Ranking(name) for stage in ("val", "test") for name in ("aupr", "auroc")}
        )
        self._train_loss = MeanMetric(nan_strategy="disable")  # looking for NaN would wait for the device
        self._concluded_at = -1
        self._trained_for: Inputs | None = None
        self._unplaced: dict[str, Tensor] = {}  # loaded weights of parts that only `prepare` can make
        self._left_out: list[str] = []

    # What a method gives

    def risk(self, batch: Batch) -> Tensor:
        """The loss, in training and in validation."""
        raise NotImplementedError

    def risk_and_scores(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """For validation. A method may get both from one pass."""
        return self.risk(batch), self.network.anomaly_score(batch.features)

    def default_optimizer(self) -> Optimizer:
        return torch.optim.AdamW(
            self.parameters(), self.learning_rate, weight_decay=self.weight_decay, fused=self.can_fuse_adam
        )

    def default_schedule(self) -> Schedule | None:
        return None

    def conclude(self, data: DataModule) -> None:
        """Update, in place, any buffers that follow from the weights. Called before those are validated or saved."""

    def is_settling(self) -> bool:
        """Whether this epoch belongs to a schedule that early stopping must not judge."""
        return False

    def is_risk_never_negative(self) -> bool:
        """If so, training can end at a validation loss of 0, without waiting for a lower one."""
        return False

    # What it gets

    def forward(self, features: Tensor) -> Tensor:
        """The network's score of each encoded row, higher for an anomaly. `predict_step` adds the guard's part."""
        if not hasattr(self, "network"):
            raise InputError(f"This {type(self).__name__} has no network yet. Fit it, or load it from a checkpoint.")
        return self.network.anomaly_score(Scorer(self.network, self.guard).inputs(features))

    def to_detector(self, data: DataModule | None = None, fpr: float = DEFAULT_FPR) -> "Detector":
        """A copy of the network, calibrated on `data`'s held-out rows: by default those of its Trainer."""
        if self._trained_for is None and not self._unplaced:
            raise InputError(f"This {type(self).__name__} has not been fitted. Fit it, or load it from a checkpoint.")
        if data is None and self._trainer is None:
            raise InputError("A checkpoint holds no rows to calibrate on. Pass the DataModule: to_detector(data).")
        data = data or self._datamodule()
        self._prepare_to_score(data)
        return detector_of(deepcopy(self.network).cpu().float(), self.guard, data, fpr)

    @property
    def is_concluded(self) -> bool:
        """Whether `conclude` has been called since the last step of training."""
        return self._concluded_at == self.trainer.global_step

    @property
    def can_fuse_adam(self) -> bool:
        """Whether Adam may be fused. It then unscales its own gradients, and Lightning refuses to clip them."""
        return not (self.trainer.gradient_clip_val and "mixed" in str(self.trainer.precision))

    def coupled_adam(self) -> Optimizer:
        """Adam with the weight decay as an L2 penalty, for a method that was published with that."""
        return torch.optim.Adam(
            self.parameters(), self.learning_rate, weight_decay=self.weight_decay, fused=self.can_fuse_adam
        )

    def clipped(self, batch: Batch) -> Batch:
        """Under the guard, the network is trained on what it will be shown."""
        return batch._replace(features=Scorer(self.network, self.guard).inputs(batch.features))

    # Lightning's hooks

    def configure_optimizers(self) -> Any:
        optimizer = self._make_optimizer(self.parameters()) if self._make_optimizer else self.default_optimizer()
        if not (schedule := self._chosen_schedule or self.default_schedule()):
            return optimizer
        return {
            "optimizer": optimizer,
            "lr_scheduler": schedule.configure(optimizer, self.trainer.estimated_stepping_batches),
        }

    def training_step(self, batch: Batch, batch_idx: int = 0) -> Tensor:
        return self.risk(self.clipped(batch))

    def on_train_batch_end(self, outputs: Any, batch: Batch, batch_idx: int) -> None:
        """The loss is logged here so that a subclass with its own `training_step` has it too."""
        if batch_idx == 0:  # an earlier fit may have been stopped within an epoch
            self._train_loss.reset()
        if not outputs or "loss" not in outputs:
            return
        self._train_loss.update(outputs["loss"].detach() * self.trainer.accumulate_grad_batches)
        if self._train_loss.update_count == 1:  # once in an epoch is enough, and `log` costs a tenth of a step
            self.log("train_loss", self._train_loss, on_step=False, on_epoch=True, prog_bar=True, batch_size=1)

    def on_validation_epoch_start(self) -> None:
        if self.trainer.sanity_checking:
            return
        if self.scores_need_conclusion:
            self._conclude_in_training()
        if development := self._datamodule().prepared_set.development:
            self._log_mean("dev_aupr", development_figures(Scorer(self.network, self.guard), *development)["dev_aupr"])

    def validation_step(self, batch: Batch, batch_idx: int = 0) -> None:
        batch = self.clipped(batch)
        risk, scores = self.risk_and_scores(batch)
        self._log_mean("val_loss", risk)
        self._log_rankings("val", scores, batch.labels < 0)
        self.log("val_chance", (batch.labels < 0).float().mean(), batch_size=len(scores))  # of val_aupr

    def on_validation_end(self) -> None:
        scheduler = self.lr_schedulers() if self.trainer.state.fn == "fit" else None
        if self._chosen_schedule and isinstance(scheduler, ReduceLROnPlateau) and not self.trainer.sanity_checking:
            if self._chosen_schedule.monitor not in self.trainer.callback_metrics:
                raise InputError(f"scheduler.monitor={self._chosen_schedule.monitor} is not logged in this run.")
            scheduler.step(float(self.trainer.callback_metrics[self._chosen_schedule.monitor]))

    def on_train_end(self) -> None:
        self._concluded_at = -1  # a callback may have put other weights in place, as averaging does
        self._conclude_in_training()

    def on_test_start(self) -> None:
        self._calibrated_scorer = self.to_detector().to(self.device).scorer

    def on_predict_start(self) -> None:
        self._calibrated_scorer = self.to_detector().to(self.device).scorer

    def test_step(self, batch: ScoringBatch, batch_idx: int = 0) -> None:
        self._log_rankings("test", self.predict_step(batch), batch.is_anomaly)

    def predict_step(self, batch: ScoringBatch, batch_idx: int = 0) -> Tensor:
        """The scores that `to_detector` would give, the guard's part included."""
        return torch.from_numpy(self._calibrated_scorer(Encoded(batch.features, batch.outside)))

    def _conclude_in_training(self) -> None:
        if self.trainer.state.fn == "fit" and not self.is_concluded:
            self.conclude(self._datamodule())
            self._concluded_at = self.trainer.global_step

    def _log_mean(self, name: str, value: Tensor | float) -> None:
        """Batches count alike, since each one's loss estimates the whole risk."""
        self.log(name, value, on_step=False, on_epoch=True, prog_bar=True, batch_size=1, sync_dist=True)

    def _log_rankings(self, stage: str, scores: Tensor, is_anomaly: Tensor) -> None:
        for name in (f"{stage}_aupr", f"{stage}_auroc"):
            ranking = self._rankings[name]
            assert isinstance(ranking, Ranking)
            ranking.update(scores, is_anomaly)
            self.log(name, ranking, batch_size=1)

    # The network, and its way through a checkpoint

    def setup(self, stage: str) -> None:
        data = self._datamodule()
        self.instruct(data)
        if stage in ("test", "predict"):
            self._prepare_to_score(data)
            return
        if self._left_out:
            log.warning("A checkpoint holds no code. Pass %s to load_from_checkpoint again.", listing(self._left_out))
        self._prepare_keeping_weights(data, training=stage == "fit")
        self._concluded_at = -1
        data.validate_against(self.network)

    def start_from(self, checkpoint: dict[str, Any], data: DataModule) -> None:
        """Take a checkpoint's weights and encoding, and keep this model's own settings."""
        self.on_load_checkpoint(checkpoint)
        self._unplaced |= checkpoint["state_dict"]
        self._left_out = []
        self.instruct(data)
        with torch.random.fork_rng(devices=[]):
            self._prepare_keeping_weights(data, training=True)

    def _datamodule(self) -> DataModule:
        data = getattr(self._trainer, "datamodule", None)
        if not isinstance(data, DataModule):
            raise InputError(f"{type(self).__name__} needs one of ocad's DataModules, which knows the rows' columns.")
        return data

    def _prepare_to_score(self, data: DataModule) -> None:
        if self._trained_for is None or not hasattr(self, "network"):
            self._prepare_keeping_weights(data, training=False)
            return
        data.borrow((self._trained_for.encoder, self._trained_for.stage))
        if data.seed != self._trained_for.seed:
            log.warning(
                "The model was trained with the DataModule's seed=%d. With seed=%d, rows that it was trained on may "
                "test or calibrate it.",
                self._trained_for.seed,
                data.seed,
            )

    def _prepare_keeping_weights(self, data: DataModule, training: bool) -> None:
        earlier, network, weights = self._trained_for, getattr(self, "network", None), self._unplaced
        if earlier is None:
            data.borrow(None)
            data.mark_gaps(self.sees_gaps)
        else:
            data.borrow((earlier.encoder, earlier.stage))
            weights = self.state_dict() | weights
        self.prepare(data)
        if earlier is None or training:
            self._trained_for = Inputs(data.encoder, data.stage, data.seed)
        elif network is not None:
            self.network = network
        if weights:
            self._place_weights(weights)
        self._unplaced = {}

    def _place_weights(self, weights: Mapping[str, Tensor]) -> None:
        """A buffer whose size follows the number of rows stays as `prepare` made it."""
        own, buffers = self.state_dict(), dict(self.named_buffers())
        fitting = {name: weights[name] for name in own if name in weights and weights[name].shape == own[name].shape}
        if misfits := sorted({*own, *weights} - {*fitting, *buffers}):
            raise InputError(
                f"The checkpoint's weights do not fit this {type(self).__name__}: {listing(misfits, most=2)} differ.\n"
                "Use the model and the sizes that it was trained with."
            )
        self.load_state_dict(own | fitting)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self._conclude_in_training()
        left_out = keep_plain_hyperparameters(checkpoint)
        checkpoint["state_dict"].update(self._unplaced)
        if self._trained_for:
            add_entry(checkpoint, self._trained_for, self.network, left_out)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        migrate(checkpoint)
        entry = CheckpointEntry.of(checkpoint)
        if self._trained_for is None:
            self._load_before_setup(checkpoint, entry)
        elif entry and entry.inputs != self._trained_for:  # a Trainer's ckpt_path
            self._trained_for = entry.inputs
            self._datamodule().borrow((entry.inputs.encoder, entry.inputs.stage))
            self.prepare(self._datamodule())

    def _load_before_setup(self, checkpoint: dict[str, Any], entry: CheckpointEntry | None) -> None:
        """Rebuild the network if it has a kind, and set aside all weights that have no place yet."""
        weights = checkpoint["state_dict"]
        if entry:
            self._trained_for = entry.inputs
            self._left_out = [name for name in entry.left_out if not callable(self.hparams.get(name))]
            if entry.network and entry.network["kind"] in Network.kinds:
                self.network = Network.rebuild(**entry.network)
        placed = weights.keys() & self.state_dict().keys()
        checkpoint["state_dict"] = {name: weights[name] for name in placed}
        self._unplaced = {name: weights[name] for name in weights.keys() - placed} if entry else weights


def detector_of(network: Network, guard: bool, data: DataModule, fpr: float) -> "Detector":
    from ocad.detector import Detector, Origin  # all of scoring comes with it

    calibration = data.calibration_rows(network)
    detector = Detector.build(data.stage, data.encoder, Scorer(network, guard), calibration, data.normal.fit, fpr)
    calibrated = replace(detector.calibration, is_held_out=data.protocol != "published")
    return replace(detector, calibration=calibrated, origin=Origin(seed=data.seed))


def require_anomalies(data: DataModule) -> None:
    if not data.synthetic_ratio and not len(data.fitting[1]):
        raise InputError("A classifier needs anomalies. Raise data.anomaly_ratio above 0, or name some in data.seen.")
