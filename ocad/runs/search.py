"""`search=optuna`: a sweep whose next settings follow from the earlier ones' development figures.

It proposes a trial whenever there is room for one, and writes down what came of each, and how to train the best.
"""

import json
import logging
import math
import pickle
import re
import shlex
import statistics
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import yaml
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from ocad.atomic import write_json, write_text
from ocad.errors import InputError
from ocad.runs.devices import jobs_at_once
from ocad.runs.folder import RunFolder
from ocad.runs.launchers.launcher import InRounds, Launching
from ocad.runs.objective import Candidate, check_name, choose_objective, objective_of
from ocad.runs.pruning import RECORD, contest
from ocad.runs.search_space import RANDOM_TRIALS, Point, Sampler, Space, as_overrides, propose
from ocad.runs.sweep import Member, Sweep, clear_all
from ocad.settings import Count, Natural, SettingError, checked, flat_without
from ocad.tables.writer import table_writer

FORMAT_VERSION = 1
_RESULTS = ("best.yaml", "trials.csv")
_EMPTY_OPTIONS = {"optimizer": "default", "scheduler": "default", "callbacks": "none", "logger": "none"}
_OF_THE_SWEEP = ("hydra", "search", "launcher", "output_dir", "overwrite", "trainer.devices")

log = logging.getLogger(__name__)


class SearchSettings:
    @checked
    def __init__(
        self,
        *,
        trials: Count,
        objective: str,
        sampler: Sampler,
        parallel: Count | None,
        seed: Natural,
        trial: None,
        prune: bool = False,
    ) -> None:
        check_name(objective)
        self.trials, self.objective, self.sampler, self.parallel, self.seed = trials, objective, sampler, parallel, seed
        self.prune = prune


class Search:
    """`search.json` holds the points drawn and the curves to prune by. Their figures are in their jobs' folders."""

    def __init__(self, sweep: Sweep, launcher: Launching | InRounds) -> None:
        self.sweep, self.launcher, self.record = sweep, launcher, sweep.folder / RECORD
        try:
            self.settings = SearchSettings(**sweep.config.search)
        except SettingError as error:
            raise InputError(f"search.{error}") from None
        self.space = Space.of(sweep.overrides, sweep.config)
        sound = self._sound_probes()
        self.objective = choose_objective(self.settings.objective, [candidate for _, candidate in sound])
        self._check_other_tables(sound[0][0])
        self._find_whole_numbers(sound[0][0])
        self.points: list[Point] = []
        self.values: list[float | None] = []
        self._running: dict[int, set[RunFolder]] = {}  # each trial's jobs that have not ended
        self._pruned: set[int] = set()
        self._curves: dict[str, dict[RunFolder, list[float]]] = defaultdict(dict)
        self._commands: dict[int, str] = {}  # of each trial that has been the best

    def run(self) -> None:
        earlier, wanted = self._earlier_points(), self.settings.trials
        self.sweep.say(
            f"Search of {wanted} trial(s) for the highest {self.objective} in {self.sweep.folder}, "
            f"{len(earlier)} of them drawn before."
        )
        at_once = self._trials_at_once()
        self._start(earlier)
        while True:
            if points := self._proposals(min(at_once - len(self._running), wanted - len(self.points))):
                self._start(points)
            elif self._running:
                ended = self.launcher.wait()
                self._running = {trial: jobs - ended for trial, jobs in self._running.items()}
                self._settle()
            else:
                break
        if len(self.points) < wanted:
            log.warning("The search ends after %d trial(s), since it has tried every setting.", len(self.points))

    def _proposals(self, count: int) -> list[Point]:
        if count < 1:
            return []
        trials = range(len(self.points))
        tried = [(self.points[trial], self.values[trial]) for trial in trials if trial not in self._running]
        running = [self.points[trial] for trial in self._running]
        return propose(self.space, tried, count, self.settings.sampler, self.settings.seed, running)

    def _inspect(self, point: Point) -> Candidate | InputError:
        settings = self.sweep.compose(self.space.jobs(point)[0]).settings
        if settings.is_dry_run:
            raise InputError("A dry run keeps no figures for a search to compare. Drop debug= or dry_run.")
        return self.sweep.inspector.inspect(settings)

    def _sound_probes(self) -> list[tuple[Point, Candidate]]:
        """A mistake that fails all of the space's corners would fail every trial."""
        found = [(point, self._inspect(point)) for point in self.space.probes()]
        sound = [(point, each) for point, each in found if isinstance(each, Candidate)]
        if not sound:
            raise next(each for _, each in found if isinstance(each, InputError))
        return sound

    def _find_whole_numbers(self, sound: Point) -> None:
        """A key without a usual value shows its type only by what it refuses."""
        for key, fractions in self.space.fractions_between_whole_ends().items():
            if all(isinstance(self._inspect(sound | {key: each}), InputError) for each in fractions):
                self.space = self.space.with_whole_numbers(key)

    def _check_other_tables(self, sound: Point) -> None:
        """The objective was chosen on the first, and a trial counts only if it has it on all."""
        for job in self.space.jobs(sound)[:: len(self.space.repeats["seed"])][1:]:
            found = self.sweep.inspector.inspect(self.sweep.compose(job).settings)
            if isinstance(found, InputError):
                raise found
            choose_objective(self.objective, [found])

    def _trials_at_once(self) -> int:
        at_once = self.settings.parallel or math.ceil(jobs_at_once(self.sweep.config) / self.space.jobs_in_a_trial)
        learns = self.settings.sampler == "tpe" or self.settings.prune
        if learns and at_once >= self.settings.trials > RANDOM_TRIALS:
            log.warning("All trials start at once, so none can learn from another. Lower search.parallel to let them.")
        return at_once

    def _earlier_points(self) -> list[Point]:
        record = RunFolder(self.sweep.folder).read(RECORD)
        if not record:
            self._check_folder_is_free()
            return []
        if record.get("format_version") != FORMAT_VERSION:
            raise InputError(f"{self.record} is not from this ocad or an older one. Choose another folder.")
        if self.sweep.config.overwrite:
            clear_all([RunFolder(self.sweep.folder / name) for name in record["jobs"]])
            for name in _RESULTS:
                (self.sweep.folder / name).unlink(missing_ok=True)
            return []
        if record["space"] != self.space.description():
            raise InputError(
                f"{self.sweep.folder} holds a search over other values ({json.dumps(record['space'])[:200]}).\n"
                "Choose another folder, or pass overwrite=true to replace it."
            )
        return [{key: point[key] for key in self.space.distributions} for point in record["points"]]

    def _check_folder_is_free(self) -> None:
        for name in _RESULTS:
            if (self.sweep.folder / name).exists():
                raise InputError(f"{self.sweep.folder} already holds a {name}, which would be lost. Choose another.")

    def _members(self, trial: int) -> list[Member]:
        return self.sweep.admit([[*job, f"search.trial={trial}"] for job in self.space.jobs(self.points[trial])])

    def _start(self, points: Sequence[Point]) -> None:
        trials = range(len(self.points), len(self.points) + len(points))
        if not trials:
            return
        self.points += points
        self.values += [None] * len(points)
        members = {trial: self._members(trial) for trial in trials}
        for member in (member for own in members.values() for member in own if member.is_done):
            self._note_curve(member)
        self._write_record()
        under_way = self.launcher.start([member for own in members.values() for member in own])
        self._running |= {trial: under_way & {each.folder for each in own} for trial, own in members.items()}
        self._settle()

    def _settle(self) -> None:
        """Take in the trials whose jobs have all ended."""
        ended = [trial for trial, jobs in self._running.items() if not jobs]
        for trial in ended:
            del self._running[trial]
            finished = [member for member in self._members(trial) if member.is_done]
            self.values[trial] = self._value(finished)
            for member in finished:
                self._note_curve(member)
                if member.folder.status().get("pruned"):
                    self._pruned.add(trial)
        if ended:
            self._write_record()
            self._write_trials()
            self._name_best()

    def _value(self, finished: Sequence[Member]) -> float | None:
        """A trial counts only if all its jobs finished, or a lucky seed could win alone."""
        figures = [objective_of(member.folder, self.objective) for member in finished]
        known = [figure for figure in figures if figure is not None]
        return statistics.fmean(known) if len(known) == self.space.jobs_in_a_trial else None

    def _note_curve(self, member: Member) -> None:
        status = member.folder.status()
        if status.get("curve") and not status.get("pruned"):
            self._curves[contest(member.settings)][member.folder] = status["curve"]

    def _write_record(self) -> None:
        jobs = [str(each.folder.path.relative_to(self.sweep.folder)) for each in self.sweep.members.values()]
        drawn = {"space": self.space.description(), "points": self.points, "jobs": jobs}
        curves = {name: list(own.values()) for name, own in self._curves.items()}
        write_json(
            self.record, {"format_version": FORMAT_VERSION, **drawn, "objective": self.objective, "curves": curves}
        )

    def _write_trials(self) -> None:
        rows: list[dict[str, Any]] = []
        for trial, (point, value) in enumerate(zip(self.points, self.values, strict=True)):
            best = max(self._full_values()[: trial + 1], key=lambda each: -math.inf if each is None else each)
            settings = {key.lstrip("+"): each for key, each in point.items()}
            rows.append({"trial": trial} | settings | {self.objective: value, "best_so_far": best})
            if self.settings.prune:
                rows[-1]["pruned"] = trial in self._pruned
        with table_writer(self.sweep.folder / "trials.csv") as write:
            write(pa.RecordBatch.from_pylist(rows))

    def _full_values(self) -> list[float | None]:
        """A pruned trial guides the next proposals, but cannot win: its settings, trained in full, give another run."""
        return [None if trial in self._pruned else value for trial, value in enumerate(self.values)]

    def _name_best(self) -> None:
        values = self._full_values()
        best = max((value for value in values if value is not None), default=None)
        if best is None:
            return
        trial = values.index(best)
        about = f"trial {trial}, with {self.objective} {best:.4f}"
        if trial not in self._commands:
            self._commands[trial] = _write_best(self.sweep, self._members(trial)[0], about)
        self.sweep.verdict = [f"The best is {about}: {' '.join(as_overrides(self.points[trial]))}"]
        if values.count(best) > 1:
            self.sweep.verdict.append(f"{values.count(best)} trials tie there, so it cannot tell them apart.")
        self.sweep.verdict += [
            f"It is in {self.sweep.folder / 'best.yaml'}. To train it:",
            f"  {self._commands[trial]}",
        ]


def _write_best(sweep: Sweep, member: Member, about: str) -> str:
    """Write a trial's settings to `best.yaml`, free of the search and its launcher, and return them as a command.

    An `experiment` may hold the search, so its keys are spelt out.
    """
    trial = pickle.loads(member.composed)
    usual, chosen = _compose(sweep, []).hydra.runtime.choices, trial.hydra.runtime.choices
    choices = {group: chosen[group] for group in ("data", "model")}
    for group, empty in _EMPTY_OPTIONS.items():
        # Hydra records no choice for a group that was removed, or for a list of callbacks, whose keys are spelt out.
        if (name := chosen.get(group) or empty) != usual[group]:
            choices[group] = name
    groups = [f"{group}={name}" for group, name in choices.items()]
    base, own = _keys(_compose(sweep, groups)), _keys(trial)
    searched = {each.key_or_group for each in sweep.overrides if each.is_sweep_override()}
    changes = {key: value for key, value in own.items() if key in searched or key not in base or base[key] != value}

    keys = [f"{'' if key in base else '++'}{key}={_as_typed(value)}" for key, value in changes.items()]
    folders = [source.path for source in trial.hydra.runtime.config_sources if source.provider == "command-line"]
    command = shlex.join(["ocad-train", *groups, *keys, *(f"--config-dir={folder}" for folder in folders)])

    content = OmegaConf.create({"defaults": [{f"override /{group}": name} for group, name in choices.items()]})
    for key, value in changes.items():
        OmegaConf.update(content, key, value)
    text = yaml.safe_dump(OmegaConf.to_container(content), sort_keys=False, allow_unicode=True)
    write_text(sweep.folder / "best.yaml", f"# @package _global_\n# The best of a search: {about}.\n{text}")
    return command


def _compose(sweep: Sweep, overrides: Sequence[str]) -> DictConfig:
    return sweep.loader.load_configuration(sweep.config.hydra.job.config_name, list(overrides), RunMode.RUN)


def _keys(config: DictConfig) -> dict[str, Any]:
    """Not resolved, so that what follows from the model's recipe or the run's folder goes on doing so."""
    plain: Any = OmegaConf.to_container(config)
    return flat_without(plain, _OF_THE_SWEEP)


def _as_typed(value: Any) -> str:
    """In the grammar of Hydra's overrides."""
    if isinstance(value, list):
        return f"[{','.join(map(_as_typed, value))}]"
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{_as_typed(each)}" for key, each in value.items()) + "}"
    if not isinstance(value, str):
        return json.dumps(value)
    is_plain = re.fullmatch(r"[A-Za-z/][A-Za-z0-9_./-]*", value)
    if is_plain and value.lower() not in ("null", "true", "false", "inf", "nan"):
        return value
    return QuotedString(value, Quote.double).with_quotes()
