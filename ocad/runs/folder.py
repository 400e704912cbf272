"""A run's folder: who may write to it, and what it says about the run."""

import json
import logging
import shlex
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

from ocad.access import narrow, narrow_all_in, note_read
from ocad.atomic import PARTIAL, write_json, write_text
from ocad.compat import run_folders
from ocad.errors import InputError, listing
from ocad.evaluation.protocol import Treatment
from ocad.evaluation.summary import Run
from ocad.runs.ownership import owning
from ocad.runs.provenance import own_modules, versions
from ocad.settings import flat_without

if TYPE_CHECKING:
    from ocad.data.base.module import DataModule

FORMAT_VERSION = 2
DRY_RUN, QUEUED = "dry run", "queued"
_SUBMISSION = ".submitted.json"
_REPLACED = ".replaced"
_OPEN = (None, QUEUED, "running")
_RESULTS = ("detector.safetensors", "metrics.json", "scores.csv", "history.csv", "last.ckpt", "best.ckpt")
_PLOTS = ("precision_recall.png", "score_histogram.png", "score_timeline.png")
_FORMER_CHECKPOINT = "former.ckpt"
_OWN_FILES = ("config.yaml", *_RESULTS, *_PLOTS, _FORMER_CHECKPOINT, "wandb/run-id", "status.json")
_CIRCUMSTANCES = (
    *("output_dir", "overwrite", "dry_run", "logger", "launcher", "search", "keep", "metric"),
    *("versions", "swept", "choices", "format_version"),
    *("trainer.accelerator", "trainer.devices", "trainer.strategy", "data.download", "data.url", "data.root"),
    *("trainer.profiler", "trainer.enable_progress_bar", "trainer.enable_model_summary", "trainer.log_every_n_steps"),
)
_MAY_RISE = ("trainer.max_epochs", "trainer.patience")

log = logging.getLogger(__name__)


def identity(config: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that decide a result, without those that only say where and how it is computed."""
    return {key: value for key, value in flat_without(config, _CIRCUMSTANCES).items() if value != {}}


def _parse_yaml(text: str) -> Any:
    """libyaml is ten times as fast, and a sweep reads each job's config several times."""
    return yaml.load(text, yaml.CSafeLoader if yaml.__with_libyaml__ else yaml.SafeLoader)


def make_folder(path: Path) -> None:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"The folder {path} cannot be written: {error.strerror}.") from None


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def checkpoint(self) -> Path:
        return self.path / "last.ckpt"

    @property
    def detector(self) -> Path:
        return self.path / "detector.safetensors"

    @property
    def log(self) -> Path:
        return self.path / "train.log"

    def config(self) -> dict[str, Any]:
        return run_folders.upgraded_config(self.read("config.yaml"))

    def status(self) -> dict[str, Any]:
        return self.read("status.json")

    def metrics(self) -> dict[str, Any]:
        return self.read("metrics.json")

    @property
    def is_finished(self) -> bool:
        return self.status().get("status") == "finished"

    @property
    def is_dry_run(self) -> bool:
        return self.status().get("status") == DRY_RUN

    @property
    def has_work(self) -> bool:
        """A run that failed before training has left none, and a dry run leaves none."""
        kept = (name for name in _RESULTS if name != "history.csv")
        return self.is_finished or any((self.path / name).exists() for name in kept)

    def read(self, name: str) -> dict[str, Any]:
        path = self.path / name
        try:
            content = (json.loads if name.endswith(".json") else _parse_yaml)(path.read_text(encoding="utf-8"))
        except (FileNotFoundError, NotADirectoryError):
            return {}
        except (ValueError, yaml.YAMLError):
            content = None
        if not isinstance(content, dict):
            raise InputError(f"{path} is damaged. Restore it, or train again with overwrite=true.")
        return content

    def check_is_ours(self, mark: str = "status.json") -> None:
        """Without the mark that ocad leaves, files with our names are the user's, and no key overwrites them."""
        for name in ("config.yaml", *_RESULTS, *_PLOTS):
            if (self.path / name).exists() and not (self.path / mark).exists():
                raise InputError(f"{self.path} already holds a {name}, which would be lost. Choose another output_dir.")

    def has_other_rows(self, fingerprint: str) -> bool:
        if not self.has_work:
            return False
        return not run_folders.may_be_same_rows(self.status().get("train_rows") or fingerprint, fingerprint)

    def check_rows(self, data: "DataModule") -> str:
        """Refuse to skip or resume a run whose training rows have changed since. It returns their fingerprint."""
        fingerprint = data.prepared_set.fingerprint()
        if not self.has_other_rows(fingerprint):
            return fingerprint
        if self.has_other_rows(self._read_as_then(data).prepared_set.fingerprint()):
            raise InputError(
                f"{self.path} holds a run with this config, but its training rows have changed since.\n"
                "Choose another folder, or pass overwrite=true to train again."
            )
        return data.prepared_set.fingerprint()

    def _read_as_then(self, data: "DataModule") -> "DataModule":
        """An earlier release read some files, and made some features, otherwise. A network goes on as it began."""
        from ocad.compat.checkpoints import inputs_of
        from ocad.compat.inputs import CONVENTIONS_UP_TO_FORMAT_4
        from ocad.data import UserTable
        from ocad.detector import Detector
        from ocad.training.checkpoints import START_AGAIN, read_checkpoint

        trained = None
        if self.detector.exists():
            detector = Detector.load(self.detector)
            trained = detector.encoder, detector.stage
        elif self.checkpoint.exists():
            trained = inputs_of(read_checkpoint(self.checkpoint, START_AGAIN))
        if trained is None:
            return data.reading_by(CONVENTIONS_UP_TO_FORMAT_4) if isinstance(data, UserTable) else data
        if trained[0].remembered.shape.conventions == CONVENTIONS_UP_TO_FORMAT_4 or trained[1].features:
            data.borrow(trained)
        return data

    def edited_modules(self, config: Mapping[str, Any]) -> list[str]:
        """The user's own that have changed since this folder's work was done."""
        then = self.config().get("versions", {}).get("modules", {}) if self.has_work else {}
        now = own_modules(config) if then else {}
        return [name for name in then if now.get(name) != then[name]]

    def check_holds(self, config: Mapping[str, Any]) -> None:
        """Refuse a folder with another run's work in it. The same run with leave to train longer is no other."""
        self.check_is_ours()
        if not self.has_work:
            return
        trained, asked = (each.get("choices", {}).get("model") for each in (self.config(), config))
        if trained and asked and trained != asked and "model._target_" in self._changes(config):
            raise InputError(
                f"{self.path} holds a run with a different config (model={trained}, not {asked}).\n"
                f"Pass model={trained} to go on with it, choose another folder, or pass overwrite=true to replace it."
            )
        changes = [
            f"{key}={theirs}, not {ours}"
            for key, (theirs, ours) in self._changes(config).items()
            if not (key in _MAY_RISE and isinstance(theirs, int) and isinstance(ours, int) and ours > theirs)
        ]
        if changes:
            holds = f"a run with a different config ({listing(changes, most=2)})" if self.config() else "other results"
            raise InputError(
                f"{self.path} holds {holds}.\nChoose another folder, or pass overwrite=true to replace it."
            )

    def has_finished(self, config: Mapping[str, Any]) -> bool:
        """With all that this config asks for, which a run that was pruned or kept only its metrics may lack."""
        status = self.status()
        if status.get("status") != "finished" or self._changes(config):
            return False
        was_cut_short = status.get("pruned") and not (config.get("search") or {}).get("prune")
        return not was_cut_short and not (self.config().get("keep") == "metrics" and config.get("keep") == "all")

    def set_aside_former_checkpoint(self) -> bool:
        """A model cannot go on from each of its earlier forms. It returns whether an unfinished run starts again."""
        model = run_folders.former_model(self.read("config.yaml").get("model", {}))
        if not self.checkpoint.exists() or not model:
            return False
        from ocad.compat.checkpoints import has_former_cells, has_former_network
        from ocad.training.checkpoints import START_AGAIN, read_checkpoint

        checkpoint = read_checkpoint(self.checkpoint, START_AGAIN)
        if not (has_former_network(checkpoint) or has_former_cells(checkpoint)):
            return False
        if self.is_finished:
            raise InputError(
                f"{self.path} holds an earlier form of {model}, which cannot be trained further.\n"
                "Choose another folder, or pass overwrite=true to train again."
            )
        kept = self.checkpoint.replace(self.path / _FORMER_CHECKPOINT)
        log.warning(
            "The checkpoint is of an earlier form of %s, so training starts again. It is kept as %s.", model, kept
        )
        self.set_status("running", train_rows=None)
        return True

    def narrow(self) -> None:
        """What an earlier attempt wrote, or this one before it had read all its files."""
        for name in (*_OWN_FILES, _SUBMISSION):
            narrow(self.path / name)
        narrow_all_in(self.path / _REPLACED)
        for checkpoint in self.path.glob("checkpoints/*.ckpt"):
            narrow(checkpoint)

    def keep_only_metrics(self) -> None:
        for name in {*_RESULTS, *_PLOTS, self.log.name} - {"metrics.json"}:
            (self.path / name).unlink(missing_ok=True)

    def _changes(self, config: Mapping[str, Any]) -> dict[str, tuple[Any, Any]]:
        """The stored value and the new one. A key that is missing on either side counts as null."""
        stored = run_folders.with_todays_keys(self.read("config.yaml"))
        theirs, ours = identity(stored), identity(config)
        pairs = {key: (theirs.get(key), ours.get(key)) for key in theirs | ours if theirs.get(key) != ours.get(key)}
        return run_folders.real_changes(stored, pairs, self.is_finished)

    @contextmanager
    def locked(self) -> Iterator[None]:
        make_folder(self.path)
        with owning(self.path):
            for left_by_a_kill in self.path.glob(PARTIAL):
                left_by_a_kill.unlink()
            yield

    def mark_dead(self, reason: str) -> None:
        """For a job that was meant to have ended. One that has left its own word, or is still alive, is let be."""
        if self.status().get("status") in _OPEN:
            with suppress(InputError), self.locked():
                if self.status().get("status") in _OPEN:
                    self.set_status("failed", reason)

    def mark_queued(self) -> None:
        """An earlier attempt's error is not this one's."""
        make_folder(self.path)
        if self.status().get("status") not in ("running", "finished"):
            self.set_status(QUEUED)

    def submission(self) -> dict[str, Any]:
        """The Slurm task that has this job, until a waiting command has seen it end."""
        return self.read(_SUBMISSION)

    def set_submission(self, submission: Mapping[str, str | None] | None) -> None:
        if submission:
            write_json(self.path / _SUBMISSION, submission)
        else:
            (self.path / _SUBMISSION).unlink(missing_ok=True)

    def figures(self) -> str:
        metrics, names = self.metrics(), {"dev_aupr": "dev AUPR", "aupr": "AUPR"}
        return "".join(f", {name} {metrics[key]:.3f}" for key, name in names.items() if metrics.get(key) is not None)

    def why_unfinished(self) -> str:
        status = self.status()
        if self.is_finished:
            return str(status.get("not_extended", "It was not trained further."))
        states = {"running": "Still running, or killed.", QUEUED: "Still in the queue, or cancelled."}
        return status.get("error") or states.get(status.get("status", ""), "It did not run.")

    def clear(self) -> None:
        """Make room for a new run, and touch nothing that a user put here.

        The earlier run is set aside until the new one has finished. An unfinished one never displaces it there.
        """
        self.check_is_ours()
        aside = self.path / _REPLACED
        try:
            is_worth_keeping = self.is_finished or (self.has_work and not aside.exists())
        except InputError:  # its status is damaged
            is_worth_keeping = not aside.exists()
        if is_worth_keeping:
            self.forget_replaced()
            self._move_run(self.path, aside)
        self._remove_run()

    def restore_replaced(self) -> bool:
        """Put back the run that `clear` set aside, if there is one."""
        if not (self.path / _REPLACED).exists():
            return False
        self._remove_run()
        self._move_run(self.path / _REPLACED, self.path)
        self.forget_replaced()
        return True

    def forget_replaced(self) -> None:
        shutil.rmtree(self.path / _REPLACED, ignore_errors=True)

    @staticmethod
    def _move_run(source: Path, target: Path) -> None:
        run_id = source / "wandb/run-id"
        offline = run_id.parent.glob(f"offline-run-*-{run_id.read_text()}") if run_id.exists() else ()
        for path in [*offline, *(source / name for name in _OWN_FILES)]:
            if path.exists():
                (moved := target / path.relative_to(source)).parent.mkdir(parents=True, exist_ok=True)
                path.replace(moved)

    def _remove_run(self) -> None:
        self.forget_offline_runs()
        for name in (_SUBMISSION, *_OWN_FILES):
            (self.path / name).unlink(missing_ok=True)

    def forget_offline_runs(self) -> None:
        if (run_id := self.path / "wandb/run-id").exists():
            for earlier in run_id.parent.glob(f"offline-run-*-{run_id.read_text()}"):
                shutil.rmtree(earlier)

    def start(self, config: Mapping[str, Any]) -> None:
        self.set_status("running", device=None)
        record = {
            **config,
            "output_dir": str(self.path),
            "format_version": FORMAT_VERSION,
            "versions": versions(config),
        }
        write_text(self.path / "config.yaml", yaml.safe_dump(record, sort_keys=False, allow_unicode=True))

    def set_status(self, status: str, error: str | None = None, **facts: Any) -> None:
        write_json(self.path / "status.json", self.status() | {"status": status, "error": error} | facts)


def read_runs(folders: Sequence[Path]) -> list[Run]:
    found = {path.parent.resolve(): path.parent for folder in folders for path in sorted(folder.rglob("status.json"))}
    return [run for path in found.values() if path.name != _REPLACED and (run := _read(RunFolder(path)))]


def _read(folder: RunFolder) -> Run | None:
    """A dry run is neither a result nor a failure."""
    name = str(folder.path)
    note_read(folder.path / "status.json")  # its remarks and its error may quote cells
    try:
        config, status, metrics = folder.config(), folder.status(), folder.metrics()
    except InputError as error:
        return Run(name, {}, (), None, str(error))
    if folder.is_dry_run:
        return None
    settings = {key: value for key, value in identity(config).items() if not key.endswith("_target_")}
    settings, swept = config.get("choices", {}) | settings, config.get("swept", ())
    settings["protocol"] = settings.pop("data.protocol", "default")
    if status.get("status") != "finished":
        return Run(name, settings, swept, None, folder.why_unfinished())
    if not metrics:
        return Run(name, settings, swept, None, "Its metrics.json is missing.")
    device = status.get("gpu_name") or (status.get("device") or "cpu").partition(":")[0]
    metric = config.get("metric") or "aupr"
    return Run(
        name,
        settings,
        swept,
        metrics,
        test_rows=status.get("test_rows"),
        remarks=status.get("remarks", ()),
        device=device,
        ranked_by=[metric] if isinstance(metric, str) else metric,
        modules=config.get("versions", {}).get("modules", {}),
        is_pruned=bool(status.get("pruned")),
        is_cut_off=status.get("cut_off", run_folders.ran_out_of_epochs(config, metrics)),
        treatment=Treatment(**status["treatment"]) if "treatment" in status else None,
    )


def sync_command(folder: Path, runs: str = "") -> str | None:
    """The one command that uploads the offline runs in `folder`, or in its subfolders with `runs="*/"`."""
    pattern = f"{runs}wandb/offline-run-*"
    return f"wandb sync {shlex.quote(str(folder))}/{pattern}" if any(folder.glob(pattern)) else None
