"""`search.prune=true`: a job stops itself once its curve lies hopelessly below those of the trials that have ended."""

from typing import Any, Self

from lightning.pytorch import Callback, LightningModule, Trainer

from ocad.data.base.prepared import Prepared
from ocad.evaluation.metrics import development_figures
from ocad.evaluation.summary import names_data_set
from ocad.models import NetworkModel
from ocad.runs.config import Settings
from ocad.runs.folder import RunFolder, identity
from ocad.scoring.scorer import Scorer
from ocad.training.checkpoints import is_last_epoch

RECORD = "search.json"
_PERCENTILE = 25.0
_FEWEST_RIVALS = 3


def contest(settings: Settings) -> str:
    """The same for jobs whose curves can be compared: those with one seed on one data set."""
    keys = {key: value for key, value in identity(settings.config).items() if names_data_set(key)}
    return repr((settings.config["seed"], keys))


class Pruning(Callback):
    """The search writes the others' curves to its record, so that jobs on any node find them without a database."""

    def __init__(self, search: RunFolder, own_contest: str) -> None:
        self.search, self.contest = search, own_contest
        self.curve: list[float] = []
        """The objective after each validation."""
        self.has_stopped_it = False
        self._read_at, self._record = -1, dict[str, Any]()

    @classmethod
    def of(cls, settings: Settings, folder: RunFolder) -> Self | None:
        if not (settings.config.get("search") or {}).get("prune"):
            return None
        searches = (RunFolder(each) for each in folder.path.absolute().parents if (each / RECORD).exists())
        return cls(next(searches), contest(settings))

    def state_dict(self) -> dict[str, Any]:
        return {"curve": self.curve, "has_stopped_it": self.has_stopped_it}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        vars(self).update(state_dict)

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        trainer.should_stop = trainer.should_stop or self.has_stopped_it

    def on_validation_end(self, trainer: Trainer, module: LightningModule) -> None:
        assert isinstance(module, NetworkModel)
        if trainer.sanity_checking:
            return
        if (written := (self.search.path / RECORD).stat().st_mtime_ns) != self._read_at:
            self._read_at, self._record = written, self.search.read(RECORD)
        self.curve.append(_figure(self._record["objective"], trainer, module))
        if not is_last_epoch(trainer) and is_hopeless(self.curve, self._record["curves"].get(self.contest, [])):
            trainer.should_stop = self.has_stopped_it = True


def _figure(objective: str, trainer: Trainer, module: NetworkModel) -> float:
    if objective in trainer.callback_metrics:
        return float(trainer.callback_metrics[objective])
    prepared: Prepared = trainer.datamodule.prepared_set  # type: ignore[attr-defined]
    assert prepared.development
    figures = development_figures(Scorer(module.network, module.guard), *prepared.development, prepared.families)
    return float(figures[objective])


def is_hopeless(curve: list[float], rivals: list[list[float]]) -> bool:
    """Whether its best so far is below what the best quarter of its rivals had reached by then."""
    import optuna  # half a second that other runs need not pay

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    pruner, step = optuna.pruners.PercentilePruner(_PERCENTILE, n_startup_trials=_FEWEST_RIVALS), len(curve) - 1
    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.RandomSampler())
    for rival in rivals:
        value = max(rival[: step + 1])
        study.add_trial(optuna.create_trial(value=value, intermediate_values={step: value}))
    own = optuna.create_trial(state=optuna.trial.TrialState.RUNNING, intermediate_values={step: max(curve)})
    return pruner.prune(study, own)
