"""Many runs as one table: a row for each setting, with mean, standard deviation and count over its seeds."""

import re
import statistics
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from ocad.settings import flatten, is_under

METRICS = ("aupr", "auroc", "aupr_trapezoid", "recall", "fpr")
_OVERALL_ONLY = ("level_set_error", "excess_risk", "fit_seconds", "dev_aupr")
TRAINING_KEYS = (
    *("data.anomaly_ratio", "data.sampler", "data.sampler_args", "data.resample"),
    *("data.batch_size", "data.epoch_steps", "data.max_rows"),
)
COLUMN_KEYS = ("data.drop", "data.categorical", "data.numeric", "data.jitter")


def picks_rows(key: str) -> bool:
    """Whether this key decides which rows are held out, and not only what a model makes of the others."""
    return is_under(key, ["data"]) and not is_under(key, (*TRAINING_KEYS, *COLUMN_KEYS))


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

    @property
    def seen(self) -> tuple[str, ...]:
        return tuple(sorted(self.settings.get("data.seen") or ()))


@dataclass(frozen=True)
class Spread:
    mean: float
    std: float | None
    """With n - 1 below the line, so None for one run."""

    def __str__(self) -> str:
        return f"{self.mean:.3f}" + ("" if self.std is None else f" ± {self.std:.3f}")


@dataclass(frozen=True)
class Setting:
    values: Mapping[str, Any]
    runs: Sequence[Run]
    failed: int

    def spread(self, metric: str, group: str | None = None) -> Spread | None:
        key = metric if group is None else f"groups.{group}.{metric}"
        values = [value for run in self.runs if (value := dict(flatten(run.metrics or {})).get(key)) is not None]
        if not values:
            return None
        return Spread(statistics.fmean(values), statistics.stdev(values) if len(values) > 1 else None)


@dataclass(frozen=True)
class Summary:
    keys: Sequence[str]
    settings: Sequence[Setting]
    failures: Sequence[Run]
    repeats: int
    """Runs left out because another has the same settings, seed, test rows and device."""

    @classmethod
    def of(cls, runs: Sequence[Run]) -> Self:
        finished = [run for run in runs if run.metrics is not None]
        by_identity = {(repr(sorted(run.settings.items())), run.test_rows, run.device): run for run in finished}
        distinct = list(by_identity.values())
        failures = [run for run in runs if run.metrics is None]
        every = list(dict.fromkeys(key for run in distinct for key in run.settings))
        swept = [key for run in runs for key in run.swept]
        keys = telling_keys(distinct, swept, ["data", "model", *filter(names_data_set, every), *every])
        failed = _by(failures, keys)
        settings = []
        for values, alike in _by(distinct, keys).items():
            for part in _experiments(alike):
                shown = {key: part[0].settings.get(key) for key in keys}
                settings.append(Setting(shown, part, len(failed.pop(values, ()))))
        settings.sort(key=lambda setting: [_order(value) for value in setting.values.values()])
        return cls(keys, settings, failures, len(finished) - len(distinct))

    @property
    def runs(self) -> list[Run]:
        return [run for setting in self.settings for run in setting.runs]

    @property
    def groups(self) -> list[str]:
        return sorted({group for run in self.runs for group in (run.metrics or {})["groups"]})

    @property
    def other_metrics(self) -> list[str]:
        return [metric for metric in _OVERALL_ONLY if any(metric in (run.metrics or {}) for run in self.runs)]

    def marks(self, setting: Setting) -> str:
        """What keeps this setting's figures from being compared with the others'."""
        marks = []
        tests = list(dict.fromkeys(run.test_rows for run in self.runs))
        # Each seed may hold out its own rows, as long as every setting has the same ones for it.
        by_seed = _by(self.runs, ["seed"]).values()
        shared = len({frozenset(run.test_rows for run in each.runs) for each in self.settings}) == 1
        if not shared and (
            any(len({run.test_rows for run in runs}) > 1 for runs in by_seed) or len(by_seed) == len(self.runs)
        ):
            own = sorted({tests.index(run.test_rows) + 1 for run in setting.runs})
            marks.append(f"test rows differ (set {', '.join(map(str, own))})")
        if len({run.seen for run in self.runs}) > 1 or setting.runs[0].seen:
            marks.append(f"seen: {', '.join(setting.runs[0].seen) or 'none'}")
        if len({run.device for run in self.runs}) > 1:
            marks.append(f"device: {', '.join(sorted({run.device for run in setting.runs}))}")
        return "; ".join(marks)

    def best(self) -> list[Setting]:
        """The highest `dev_aupr` among settings that measure it on the same rows. The test rows have no say."""
        rivals = defaultdict(list)
        for setting in self.settings:
            if spread := setting.spread("dev_aupr"):
                rows = {key: value for key, value in setting.runs[0].settings.items() if picks_rows(key)}
                rivals[repr(sorted(rows.items()))].append((spread.mean, setting))
        return [max(each, key=lambda rival: rival[0])[1] for each in rivals.values() if len(each) > 1]

    def remarks(self) -> list[str]:
        remarks = list(dict.fromkeys(remark for run in self.runs for remark in run.remarks))
        return remarks + [f"{self.repeats} repeated run(s) count once."] * bool(self.repeats)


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


def _order(value: Any) -> tuple[int, float, str]:
    if isinstance(value, int | float):
        return 0, value, ""
    return 1, 0, re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(value))


def value_text(value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(str, value))}]"
    return "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)
