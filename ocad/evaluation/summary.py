"""Many runs as one table: a row for each setting, with mean, standard deviation and count over its seeds."""

import re
import statistics
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

from ocad.errors import InputError, listing, suggestion
from ocad.evaluation.protocol import Treatment
from ocad.settings import flatten, is_under

_LOWER_IS_BETTER = re.compile(r"(groups\..+\.)?fpr|fit_seconds|epochs|excess_risk|level_set_error|open_space_\d+")
_METRIC_TITLES = {
    "fpr": "fpr got",
    "f1": "F1",
    "f1_at_k": "F1 at k",
    "aupr_trapezoid": "trapezoid AUPR",
    "fit_seconds": "seconds to fit",
}
_KEY_TITLES = {"data": "Data set", "data.name": "Table", "data.train": "Table", "model.name": "Detector"}
_KEY_TITLES |= {"data.max_rows": "Training rows", "data.known": "Known anomalies", "fpr": "False-alarm rate asked"}
METRICS = ("aupr", "auroc", "aupr_trapezoid", "f1_at_k", "recall", "fpr")
_OVERALL_ONLY = ("level_set_error", "excess_risk", "fit_seconds", "dev_aupr", "seen_aupr", "unseen_aupr")
_NAMING_KEYS = ("data.name", "data.attack", "data.train", "data.density")
TRAINING_KEYS = (
    *("data.anomaly_ratio", "data.sampler", "data.sampler_args", "data.resample"),
    *("data.batch_size", "data.epoch_steps", "data.max_rows"),
)
COLUMN_KEYS = ("data.drop", "data.categorical", "data.numeric", "data.jitter")


@dataclass(frozen=True)
class Criterion:
    """A figure of `metrics.json` by which to rank."""

    key: str = "aupr"
    """Dotted, as in `groups.dos.aupr`."""
    sign: int = 1
    """1 if higher is better, and -1 if lower is."""

    @classmethod
    def named(cls, name: str, known: Collection[str]) -> Self:
        """A group's may be named as in `summary.csv`, and a logged one by its name. A minus says lower is better."""
        plain = name.removeprefix("-")
        keys = {cls(key).column: key for key in known} | {key: key for key in known}
        if plain not in keys:
            overall = [cls(key).column for key in known if "groups." not in key]
            raise InputError(f"metric={name}: no run has that figure. {suggestion(plain, overall)}")
        return cls.of(keys[plain]) if name == plain else cls(keys[plain], -1)

    @classmethod
    def of(cls, key: str) -> Self:
        return cls(key, -1 if _LOWER_IS_BETTER.fullmatch(key) else 1)

    def in_group(self, group: str) -> "Criterion":
        return Criterion(f"groups.{group}.{self.key}", self.sign)

    @property
    def column(self) -> str:
        """Its name in CSV files, such as `dos_aupr`."""
        return re.sub(r"^groups\.(.+)\.(\w+)$", r"\1_\2", self.key).removeprefix("logged.")

    @property
    def title(self) -> str:
        group, _, name = self.key.removeprefix("groups.").removeprefix("logged.").rpartition(".")
        words = re.sub(r"aupr|auroc", lambda word: word[0].upper(), name.replace("_", " "))
        return f"{_METRIC_TITLES.get(name, words)} {group}".strip()


def key_titles(keys: Sequence[str]) -> list[str]:
    """Headers for print, such as `Learning rate`. Keys that would share one keep their section."""

    def words(key: str) -> str:
        return re.sub(r"[._]", " ", key).capitalize()

    short = [_KEY_TITLES.get(key) or words(key.rpartition(".")[2]) for key in keys]
    return [title if short.count(title) == 1 else words(key) for key, title in zip(keys, short, strict=True)]


def picks_rows(key: str) -> bool:
    """Whether this key decides which rows are held out, and not only what a model makes of the others."""
    return is_under(key, ["data", "protocol"]) and not is_under(key, (*TRAINING_KEYS, *COLUMN_KEYS))


@dataclass(frozen=True)
class Run:
    name: str
    settings: Mapping[str, Any]
    """Flat, with the chosen option under each group's name."""
    swept: Sequence[str]
    metrics: Mapping[str, Any] | None
    """None unless the run finished."""
    error: str | None = None
    test_rows: str | None = None
    remarks: Sequence[str] = ()
    device: str = "cpu"
    ranked_by: Sequence[str] = ("aupr",)
    """Its key `metric`."""
    modules: Mapping[str, str] = field(default_factory=dict)
    """The hashes of the user's own."""
    is_pruned: bool = False
    is_cut_off: bool = False
    """Whether it hit `trainer.max_epochs` before it converged."""
    treatment: Treatment | None = None
    """Earlier releases did not record it."""

    @cached_property
    def figures(self) -> dict[str, float]:
        """Its metrics that are numbers, under dotted keys."""
        numbers = {key: value for key, value in flatten(self.metrics or {}) if isinstance(value, int | float)}
        return {key: value for key, value in numbers.items() if not isinstance(value, bool)}

    @property
    def seen(self) -> tuple[str, ...]:
        return () if self.settings.get("data.known") == 0 else tuple(sorted(self.settings.get("data.seen") or ()))

    @property
    def protocol(self) -> str:
        return str(self.settings.get("protocol", "default"))

    @property
    def model(self) -> str:
        return value_text(self.settings.get("model.name") or self.settings.get("model"))

    @property
    def table(self) -> str:
        """Which of its data set's tables, captures or files it is on, if that has several."""
        return next((value_text(self.settings[key]) for key in _NAMING_KEYS if self.settings.get(key)), "")


def mean_epochs(runs: Iterable[Run]) -> float | None:
    """A baseline has none."""
    epochs = [run.figures["epochs"] for run in runs if "epochs" in run.figures]
    return statistics.fmean(epochs) if epochs else None


@dataclass(frozen=True)
class Spread:
    mean: float
    std: float | None
    """With n - 1 below the line, so None for one run."""

    def __str__(self) -> str:
        form = ".1e" if 0 < abs(self.mean) < 0.0005 else ".3f"
        return f"{self.mean:{form}}" + ("" if self.std is None else f" ± {self.std:{form}}")

    @classmethod
    def of(cls, values: Sequence[float]) -> Self:
        return cls(statistics.fmean(values), statistics.stdev(values) if len(values) > 1 else None)


@dataclass(frozen=True)
class Setting:
    values: Mapping[str, Any]
    runs: Sequence[Run]
    failed: int

    def spread(self, metric: str, group: str | None = None) -> Spread | None:
        key = metric if group is None else f"groups.{group}.{metric}"
        values = [run.figures[key] for run in self.runs if key in run.figures]
        return Spread.of(values) if values else None

    def by_seed(self, metric: str) -> dict[Any, float]:
        return {run.settings.get("seed"): run.figures[metric] for run in self.runs if metric in run.figures}

    @property
    def is_pruned(self) -> bool:
        return any(run.is_pruned for run in self.runs)

    @property
    def cut_off(self) -> list[Run]:
        return [run for run in self.runs if run.is_cut_off]


@dataclass(frozen=True)
class Summary:
    keys: Sequence[str]
    settings: Sequence[Setting]
    failures: Sequence[Run]
    repeats: int
    """Runs left out because another has the same settings, seed, test rows and device."""
    criteria: Sequence[Criterion] = (Criterion(),)
    """The first ranks, and the others are shown."""
    names: Mapping[str, str] = field(default_factory=dict)
    """What the tables call a method, a data set, a key or a value."""

    @classmethod
    def of(cls, runs: Sequence[Run]) -> Self:
        finished = [run for run in runs if run.metrics is not None]
        by_identity = {(_described(run.settings), run.test_rows, run.device): run for run in finished}
        distinct = list(by_identity.values())
        failures = [run for run in runs if run.metrics is None]
        every = list(dict.fromkeys(key for run in distinct for key in run.settings))
        swept = [key for run in runs for key in run.swept]
        # These get a column wherever they differ, even if another key already tells the runs apart.
        of_rows = telling_keys(
            distinct, list(filter(names_data_set, swept)), filter(names_data_set, ["data", "protocol", *every])
        )
        always = [key for key in ("model", "fpr") if len(_by(distinct, [key])) > 1]
        keys = telling_keys(distinct, [*swept, *of_rows, *always], every)
        failed = _by(failures, keys)
        settings = []
        for values, alike in _by(distinct, keys).items():
            for part in _experiments(alike):
                shown = {key: part[0].settings.get(key) for key in keys}
                settings.append(Setting(shown, part, len(failed.pop(values, ()))))
        settings.sort(key=lambda setting: [value_order(value) for value in setting.values.values()])
        return cls(keys, settings, failures, len(finished) - len(distinct))

    def ranked_by(self, names: Sequence[str] = ()) -> Self:
        """Without names, by the `metric` that its runs were started with, if they agree."""
        asked = {tuple(run.ranked_by) for run in self.runs}
        names = names or (asked.pop() if len(asked) == 1 else ())
        if list(names) in ([], ["aupr"]):  # which unlabelled rows lack
            return self
        known = dict.fromkeys(key for run in self.runs for key in run.figures)
        return replace(self, criteria=[Criterion.named(name, known) for name in names])

    def shown(self, text: str) -> str:
        return self.names.get(text, text)

    def names_data_set(self, key: str) -> bool:
        """A figure on the seen anomalies, or on the others, is of other rows once other groups are seen."""
        return names_data_set(key) or (key == "data.seen" and self.criteria[0].key.startswith(("seen_", "unseen_")))

    def has(self, criterion: Criterion) -> bool:
        return any(criterion.key in run.figures for run in self.runs)

    @cached_property
    def contests(self) -> list[list[Setting]]:
        """The settings on each data set."""
        contests = defaultdict(list)
        for setting in self.settings:
            rows = {key: value for key, value in setting.runs[0].settings.items() if self.names_data_set(key)}
            contests[_described(rows)].append(setting)
        return list(contests.values())

    @cached_property
    def runs(self) -> list[Run]:
        return [run for setting in self.settings for run in setting.runs]

    @cached_property
    def groups(self) -> list[str]:
        return sorted({group for run in self.runs for group in (run.metrics or {})["groups"]})

    @cached_property
    def other_metrics(self) -> list[str]:
        return [metric for metric in _OVERALL_ONLY if any(metric in (run.metrics or {}) for run in self.runs)]

    def marks(self, setting: Setting) -> str:
        """What keeps this setting's figures from being compared with the others'."""
        marks = ["pruned"] if setting.is_pruned else []
        if seeds := sorted((run.settings.get("seed") for run in setting.cut_off), key=value_order):
            marks.append(f"hit max_epochs (seed {listing(seeds)})")
        if tests := self._unlike_test_rows:
            own = sorted({tests.index(run.test_rows) + 1 for run in setting.runs})
            marks.append(f"test rows differ (set {', '.join(map(str, own))})")
        if len({run.seen for run in self.runs}) > 1 or setting.runs[0].seen:
            marks.append(f"seen: {', '.join(setting.runs[0].seen) or 'none'}")
        if len({run.device for run in self.runs}) > 1:
            marks.append(f"device: {', '.join(sorted({run.device for run in setting.runs}))}")
        return "; ".join(marks)

    @cached_property
    def _unlike_test_rows(self) -> list[str | None]:
        """All sets of them, if some settings cannot be compared. That is no news in a grid over data sets."""
        is_swept = any(names_data_set(key) for run in self.runs for key in run.swept)
        is_grid = is_swept or len(set(map(len, self.contests))) == 1
        if any(map(_test_rows_differ, self.contests if is_grid else [self.settings])):
            return list(dict.fromkeys(run.test_rows for run in self.runs))
        return []

    def best(self) -> list[Setting]:
        """The highest `dev_aupr` among settings that measure it on the same rows. The test rows have no say."""
        rivals = defaultdict(list)
        for setting in self.settings:
            if (spread := setting.spread("dev_aupr")) and not setting.is_pruned:
                rows = {key: value for key, value in setting.runs[0].settings.items() if picks_rows(key)}
                rivals[_described(rows)].append((spread.mean, setting))
        return [max(each, key=lambda rival: rival[0])[1] for each in rivals.values() if len(each) > 1]

    def remarks(self) -> list[str]:
        """Those that differ only in their numbers are given once."""
        alike, hashes = defaultdict(list), defaultdict(set)
        for remark in dict.fromkeys(remark for run in self.runs for remark in run.remarks):
            alike[re.sub(r"\d[\d.,]*", "", remark)].append(remark)
        remarks = [first + " Other runs are alike, with other numbers." * bool(rest) for first, *rest in alike.values()]
        for name, digest in (each for run in self.runs for each in run.modules.items()):
            hashes[name].add(digest)
        if edited := [name for name, digests in hashes.items() if len(digests) > 1]:
            remarks.append(f"These runs were trained with different versions of your code in {listing(edited)}.")
        if cut_off := sum(run.is_cut_off for run in self.runs):
            remarks.append(
                f"{cut_off} of {len(self.runs)} run(s) hit trainer.max_epochs before they converged, so their figures "
                "and ranks may yet change. Raise it, and the same command trains them further."
            )
        return remarks + [f"{self.repeats} repeated run(s) count once."] * bool(self.repeats)


def _described(settings: Mapping[str, Any]) -> str:
    """A key that is null counts as absent, as it is in runs from before it existed."""
    return repr(sorted((key, value) for key, value in settings.items() if value is not None))


def _test_rows_differ(settings: Sequence[Setting]) -> bool:
    """Each seed may hold out its own rows, as long as every setting has the same ones for it."""
    if len({frozenset(run.test_rows for run in each.runs) for each in settings}) == 1:
        return False
    runs = [run for each in settings for run in each.runs]
    by_seed = _by(runs, ["seed"]).values()
    return any(len({run.test_rows for run in alike}) > 1 for alike in by_seed) or len(by_seed) == len(runs)


def _by(runs: Iterable[Run], keys: Sequence[str]) -> dict[str, list[Run]]:
    groups = defaultdict(list)
    for run in runs:
        groups[repr([run.settings.get(key) for key in keys])].append(run)
    return dict(groups)


def _experiments(runs: Sequence[Run]) -> list[Sequence[Run]]:
    """Seeds may differ in their device and hold out their own test rows. One seed with two of either is two things."""
    return [part for alike in _split_repeated(runs, "device") for part in _split_repeated(alike, "test_rows")]


def _split_repeated(runs: Sequence[Run], field: str) -> list[Sequence[Run]]:
    if len({run.settings.get("seed") for run in runs}) == len(runs):
        return [runs]
    values = dict.fromkeys(getattr(run, field) for run in runs)
    return [[run for run in runs if getattr(run, field) == value] for value in values]


def names_data_set(key: str) -> bool:
    """What is seen, and how the normal rows are split, leave the test rows as they are."""
    return picks_rows(key) and key not in ("data.seen", "data.split")


def telling_keys(runs: Sequence[Run], first: Sequence[str], others: Iterable[str]) -> list[str]:
    """`first`, then each of the others in which runs differ that would else be taken for the same."""
    keys = [key for key in dict.fromkeys(first) if key != "seed"]
    for key in dict.fromkeys(others):
        if key not in (*keys, "seed") and any(len(_by(alike, [key])) > 1 for alike in _by(runs, keys).values()):
            keys.append(key)
    return keys


def value_order(value: Any) -> tuple[int, float, str]:
    if isinstance(value, int | float):
        return 0, value, ""
    return 1, 0, re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(value))


def value_text(value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(str, value))}]"
    if isinstance(value, bool):
        return str(value).lower()
    return "" if value is None else str(value)


def labels(runs: Sequence[Run], keys: Sequence[str]) -> list[str]:
    """A short name for each run: its model if there are several, and those keys in which that model's runs differ."""
    models = [run.model for run in runs]
    keys = [key for key in keys if key not in ("model", "model.name")]
    ends = [key.rpartition(".")[2] for key in keys]
    short = {key: end if ends.count(end) == 1 else key for key, end in zip(keys, ends, strict=True)}
    varying = {}
    for model in set(models):
        own = [run for run, its in zip(runs, models, strict=True) if its == model]
        varying[model] = [key for key in keys if len(_by(own, [key])) > 1]
    names = []
    for run, model in zip(runs, models, strict=True):
        own_keys = [key for key in varying[model] if run.settings.get(key) is not None]
        parts = [f"{short[key]}={value_text(run.settings[key])}" for key in own_keys]
        names.append(" ".join([model, *parts] if len(varying) > 1 or not parts else parts))
    return names
