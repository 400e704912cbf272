"""The rounds of a search: propose, launch, and write down what came of it."""

import json
import logging
import statistics
from collections.abc import Sequence
from typing import Any

import pyarrow as pa
from hydra.plugins.launcher import Launcher

from ocad.atomic import write_json
from ocad.errors import InputError
from ocad.runs.folder import RunFolder
from ocad.runs.launcher_settings import jobs_at_once
from ocad.runs.objective import Candidate, check_name, choose_objective, objective_of
from ocad.runs.search.best import write_best
from ocad.runs.search.proposals import RANDOM_TRIALS, Sampler, propose
from ocad.runs.search.space import Point, Space, as_overrides
from ocad.runs.sweep import Member, Sweep, clear_all
from ocad.settings import Count, Natural, SettingError, checked
from ocad.tables.writer import table_writer

FORMAT_VERSION = 1
_RESULTS = ("best.yaml", "trials.csv")

log = logging.getLogger(__name__)


class SearchSettings:
    @checked
    def __init__(
        self, *, trials: Count, objective: str, sampler: Sampler, parallel: Count | None, seed: Natural, trial: None
    ) -> None:
        check_name(objective)
        self.trials, self.objective, self.sampler, self.parallel, self.seed = trials, objective, sampler, parallel, seed


class Search:
    """`search.json` holds only which points were drawn. What each scored is read from its jobs' folders."""

    def __init__(self, sweep: Sweep, launcher: Launcher) -> None:
        self.sweep, self.launcher, self.record = sweep, launcher, sweep.folder / "search.json"
        try:
            self.settings = SearchSettings(**sweep.config.search)
        except SettingError as error:
            raise InputError(f"search.{error}") from None
        self.space = Space.of(sweep.overrides, sweep.config)
        sound = self._sound_probes()
        self.objective = choose_objective(self.settings.objective, [candidate for _, candidate in sound])
        self._find_whole_numbers(sound[0][0])
        self.points: list[Point] = []
        self.values: list[float | None] = []
        self._commands: dict[int, str] = {}  # of each trial that has been the best

    def run(self) -> None:
        earlier, wanted = self._earlier_points(), self.settings.trials
        self.sweep.say(
            f"Search of {wanted} trial(s) for the highest {self.objective} in {self.sweep.folder}, "
            f"{len(earlier)} of them drawn before."
        )
        if earlier:
            self._try(earlier)
        while len(self.points) < wanted:
            count = min(self._round_size(), wanted - len(self.points))
            tried = list(zip(self.points, self.values, strict=True))
            points = propose(self.space, tried, count, self.settings.sampler, self.settings.seed)
            if not points:
                log.warning("The search ends after %d trial(s), since it has tried every setting.", len(self.points))
                break
            self._try(points)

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

    def _round_size(self) -> int:
        """As many trials as the launcher has room for, but so few that TPE gets to learn between rounds."""
        if self.settings.parallel:
            return self.settings.parallel
        if self.settings.sampler == "random":
            return self.settings.trials
        room = max(1, jobs_at_once(self.sweep.config) // len(self.space.seeds))
        return min(room, max(RANDOM_TRIALS, self.settings.trials // 4))

    def _earlier_points(self) -> list[Point]:
        record = RunFolder(self.sweep.folder).read("search.json")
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

    def _try(self, points: Sequence[Point]) -> None:
        numbers = range(len(self.points), len(self.points) + len(points))
        self.points += points
        members = [member for trial in numbers for member in self._members(trial)]
        jobs = [str(each.folder.path.relative_to(self.sweep.folder)) for each in self.sweep.members.values()]
        drawn = {"space": self.space.description(), "points": self.points, "jobs": jobs}
        write_json(self.record, {"format_version": FORMAT_VERSION} | drawn)
        self.launcher.launch([list(each.overrides) for each in members], initial_job_idx=members[0].number)
        self.values += [self._value(trial) for trial in numbers]
        self._write_trials()
        self._name_best()

    def _value(self, trial: int) -> float | None:
        """A trial counts only if all its seeds finished, or a lucky one could win alone."""
        figures = [objective_of(each.folder, self.objective) for each in self._members(trial) if each.is_done]
        known = [figure for figure in figures if figure is not None]
        return statistics.fmean(known) if len(known) == len(self.space.seeds) else None

    def _write_trials(self) -> None:
        rows: list[dict[str, Any]] = []
        for trial, (point, value) in enumerate(zip(self.points, self.values, strict=True)):
            best = max((each for each in self.values[: trial + 1] if each is not None), default=None)
            settings = {key.lstrip("+"): each for key, each in point.items()}
            rows.append({"trial": trial} | settings | {self.objective: value, "best_so_far": best})
        with table_writer(self.sweep.folder / "trials.csv") as write:
            write(pa.RecordBatch.from_pylist(rows))

    def _name_best(self) -> None:
        best = max((value for value in self.values if value is not None), default=None)
        if best is None:
            return
        trial = self.values.index(best)
        about = f"trial {trial}, with {self.objective} {best:.4f}"
        if trial not in self._commands:
            self._commands[trial] = write_best(self.sweep, self._members(trial)[0], about)
        self.sweep.verdict = [f"The best is {about}: {' '.join(as_overrides(self.points[trial]))}"]
        if self.values.count(best) > 1:
            self.sweep.verdict.append(f"{self.values.count(best)} trials tie there, so it cannot tell them apart.")
        self.sweep.verdict += [
            f"It is in {self.sweep.folder / 'best.yaml'}. To train it:",
            f"  {self._commands[trial]}",
        ]
