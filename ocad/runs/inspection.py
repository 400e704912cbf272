"""What the launching process can find out about jobs before they run, with each data set read once."""

import logging
from collections.abc import Collection, Sequence

from ocad.data import DataModule
from ocad.errors import InputError
from ocad.evaluation.summary import TRAINING_KEYS
from ocad.runs.devices import gpu_pool
from ocad.runs.folder import RunFolder
from ocad.runs.objective import Candidate
from ocad.runs.plan import Plan, build
from ocad.runs.settings import Settings
from ocad.settings import defaults, is_under

_OF_NETWORKS = ("trainer", "optimizer", "scheduler", "callbacks", "data.batch_size", "data.epoch_steps")
_OF_SAMPLING = ("data.sampler", "data.sampler_args", "data.resample")

log = logging.getLogger(__name__)


class Inspector:
    def __init__(self, is_local: bool) -> None:
        self.is_local = is_local
        self._groups: dict[str, list[str] | InputError] = {}
        self._rows: dict[tuple[str, int], str | None] = {}

    def inspect(self, settings: Settings) -> Candidate | InputError:
        """The error of a job that is bound to fail. One that would harm the others is raised."""
        try:
            plan = Plan.of(settings)
        except InputError as error:
            return error
        self._refuse_ddp(plan)
        groups, data = self._anomaly_groups(settings, plan.data), plan.data
        if isinstance(groups, InputError):
            return groups
        has_development = bool(set(groups) - set(data.seen)) and not plan.model.trains_on_all_anomalies
        return Candidate(settings, has_development, plan.has_network, (data.synthetic_ratio > 0, bool(data.seen)))

    def check_rows(self, folder: RunFolder, settings: Settings) -> None:
        """The seed is part of the source, since it may decide which rows are held out to test."""
        seed = settings.config["seed"]
        source = _source(settings, [key.removeprefix("data.") for key in TRAINING_KEYS if key != "data.max_rows"]), seed
        if source not in self._rows:
            try:
                self._rows[source] = build(settings, "data", DataModule, seed=seed).prepared_set.fingerprint()
            except InputError as error:
                self._rows[source] = None
                log.warning("Earlier results are taken as they are, since their data cannot be read: %s", error)
        if (rows := self._rows[source]) and folder.has_other_rows(rows):
            folder.check_rows(build(settings, "data", DataModule, seed=seed))

    def _refuse_ddp(self, plan: Plan) -> None:
        loop = plan.loop
        loop.take_one_device()
        if self.is_local and gpu_pool(loop.accelerator, loop.devices):
            loop.devices = 1  # they are the GPUs that the jobs share
        elif self.is_local and loop.is_distributed:
            loop.check_devices()  # a missing GPU is the better thing to hear of
        if loop.is_distributed:
            raise InputError(
                "A sweep cannot use DDP, whose processes would each start the whole sweep again.\n"
                "Drop trainer.devices and use launcher=local for a job on each GPU, or drop -m."
            )

    def _anomaly_groups(self, settings: Settings, data: DataModule) -> list[str] | InputError:
        """This also downloads the data and fills the cache, so that no two jobs do."""
        source = _source(settings, defaults(DataModule))
        if source not in self._groups:
            try:
                self._groups[source], _ = data.train.anomaly_groups, data.test
            except InputError as error:
                self._groups[source] = error
        return self._groups[source]


def refuse_idle_sweep(swept: Sequence[str], jobs: Sequence[Candidate]) -> None:
    """A job may ignore a key that another needs. If all ignore a swept one, their folders would only look different."""
    for key in swept:
        if is_under(key, _OF_NETWORKS) and not any(each.has_network for each in jobs):
            raise InputError(f"{key} is swept, but reaches nothing: a baseline has no training loop. Drop it.")
        if is_under(key, _OF_SAMPLING) and not any(each.validation_anomalies[0] for each in jobs):
            raise InputError(f"{key} is swept, but reaches nothing: these jobs draw no synthetic rows. Drop it.")


def _source(settings: Settings, left_out: Collection[str]) -> str:
    return repr([(key, value) for key, value in settings.config["data"].items() if key not in left_out])
