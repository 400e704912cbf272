"""Which method is better: ranks over several data sets, and on one, whether a lead is more than its seeds' noise.

Over data sets, pairs get Wilcoxon's test, whose verdict on two methods, unlike one from mean ranks, ignores all others.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations
from pathlib import PurePath
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import stats

from ocad.errors import InputError, listing
from ocad.evaluation.published import Figure
from ocad.evaluation.summary import (
    Criterion,
    Run,
    Setting,
    Spread,
    Summary,
    labels,
    mean_epochs,
    picks_rows,
    telling_keys,
    value_text,
)
from ocad.settings import plain_key

_NOT_OF_A_METHOD = ("data", "protocol", "experiment", "variant")  # what the last two set shows in other keys
ALPHA = 0.05
MOST_TESTED = 30
"""More methods are ranked but not tested in pairs, which would be slow and could show nothing after the correction."""


@dataclass(frozen=True)
class Comparison:
    figures: pd.DataFrame
    """Data sets by methods, as the mean over seeds, with NaN where a method has no result."""
    settings: dict[str, dict[str, str]] = field(default_factory=dict)
    """The keys that make each method."""
    criterion: Criterion = field(default_factory=Criterion)
    labels: dict[str, str] = field(default_factory=dict)
    """Shorter names of the methods, for print."""
    caveats: Sequence[str] = ()
    runs: Mapping[tuple[str, str], Sequence[Run]] = field(default_factory=dict)
    """Those behind each figure, by data set and method."""
    published: Mapping[tuple[str, str], Figure] = field(default_factory=dict)
    """The figures that no run is behind, likewise."""
    names: Mapping[str, str] = field(default_factory=dict)
    """The user's own for labels and data sets."""

    @classmethod
    def of(cls, summary: Summary, published: Sequence[Figure] = ()) -> Self | None:
        """None unless the runs span two methods and two data sets, or there are published figures to rank them by."""
        data_keys = list(filter(summary.names_data_set, summary.keys))
        # A `data.*` key that is the same for all runs on a data set is part of that data set's protocol.
        others = [key for run in summary.runs for key in run.settings if key.partition(".")[0] not in _NOT_OF_A_METHOD]
        first = ["protocol", *(key for key in summary.keys if key not in data_keys)]  # it sets a model's guard too
        method_keys = telling_keys(summary.runs, first, others)[1:]
        rows, examples, criterion = [], {}, summary.criteria[0]
        runs = defaultdict(list)
        for run in summary.runs:
            data = _name(run, data_keys) or run.table or run.settings.get("data", "default")
            method = _name(run, method_keys) or ("default" if method_keys else run.model)
            examples[method] = run
            figure = np.nan if run.is_pruned else run.figures.get(criterion.key, np.nan)
            rows.append({"data": data, "method": method, "figure": figure, "test": run.test_rows})
            if not np.isnan(figure):
                runs[data, method].append(run)
        found = pd.DataFrame(rows).dropna(subset="figure")
        if published and found.empty:
            raise InputError(f"No run has the figure {criterion.column}, so there is nothing to rank.")
        if not published and min(found["data"].nunique(), found["method"].nunique()) < 2:
            return None
        figures = found.pivot_table("figure", "data", "method", sort=False).reindex(columns=list(examples))
        settings = {name: {k: value_text(run.settings.get(k)) for k in method_keys} for name, run in examples.items()}
        short = labels(list(examples.values()), method_keys)
        names = dict(zip(examples, short, strict=True)) if len(set(short)) == len(short) else {}
        caveats = ["A pruned run counts as missing."] if any(run.is_pruned for run in summary.runs) else []
        caveats += _unlike_test_rows(found)
        if len({run.protocol for run in summary.runs}) > 1:
            caveats.append("A table counts once under each protocol, which overstates the tests. Report on each apart.")
        own = cls(figures, settings, criterion, names, caveats, dict(runs), names=summary.names)
        return own.beside(published) if published else own

    def beside(self, published: Sequence[Figure]) -> Self:
        """With a further method for each one that has figures on these data sets."""
        tables = {data: _spellings(runs[0]) for (data, _), runs in self.runs.items()}
        placed = {
            (data, f"{figure.method} (published)"): figure
            for figure in published
            for data, spellings in tables.items()
            if any(map(figure.is_of, spellings))
        }
        if not placed:
            raise InputError(
                f"The published figures are on {listing(dict.fromkeys(each.data for each in published), most=3)}, "
                f"and the runs on {listing((each[0] for each in tables.values()), most=3)}.\n"
                "Give the data sets the runs' names."
            )
        theirs = pd.Series({place: figure.value for place, figure in placed.items()}).unstack()
        labels = {
            method: f"{self.names.get(each.method, each.method)} (published)" for (_, method), each in placed.items()
        }
        caveats = [*self.caveats, *self._remarks_on(published, set(placed.values()))]
        figures = self.figures.join(theirs[list(labels)])
        return replace(self, figures=figures, labels={**self.labels, **labels}, caveats=caveats, published=placed)

    def _remarks_on(self, published: Sequence[Figure], placed: set[Figure]) -> list[str]:
        sources = dict.fromkeys(each.source for each in published if each.source and each in placed)
        origin = listing(sources) if sources else "other papers"
        remarks = [f"Figures marked (published) are from {origin}, on their own splits, and were not rerun."]
        if any(run.protocol != "published" for runs in self.runs.values() for run in runs):
            remarks.append("Some runs here are not under protocol=published, and so may have fitted on fewer rows.")
        if unused := dict.fromkeys(each.data for each in published if each not in placed):
            remarks.append(f"Published figures on data sets without runs are left out: {listing(unused, most=4)}.")
        return remarks

    def label(self, method: str) -> str:
        return self.shown(self.labels.get(method, method))

    def shown(self, text: str) -> str:
        return self.names.get(text, text)

    def spread(self, data: str, method: str) -> Spread | None:
        """A figure, with its deviation over seeds."""
        if runs := self.runs.get((data, method)):
            return Spread.of([run.figures[self.criterion.key] for run in runs])
        figure, theirs = float(self.figures.loc[data, method]), self.published.get((data, method))
        deviation = theirs.deviation if theirs and not math.isnan(theirs.deviation) else None
        return None if math.isnan(figure) else Spread(figure, deviation)

    def mean_spread(self, method: str) -> Spread:
        """Its mean over the ranked data sets, and how that varies over the seeds that all of them have."""
        by_seed = defaultdict(list)
        for run in (run for data in self.ranked.index for run in self.runs.get((data, method), ())):
            by_seed[run.settings.get("seed")].append(run.figures[self.criterion.key])
        means = [float(np.mean(each)) for each in by_seed.values() if len(each) == len(self.ranked)]
        return Spread(float(self.ranked[method].mean()), Spread.of(means).std if means else None)

    def is_cut_off(self, data: str, method: str) -> bool:
        return any(run.is_cut_off for run in self.runs.get((data, method), ()))

    @property
    def has_ranking(self) -> bool:
        return len(self.ranked.columns) > 1 and len(self.ranked) >= min(2, len(self.figures))

    @cached_property
    def ranked(self) -> pd.DataFrame:
        """The part without gaps, best method first. Data sets with gaps are left out, or failing that the methods."""
        measured = self.figures.dropna(axis="columns", how="all")
        whole = measured.dropna()
        if len(whole) < min(2, len(measured)):
            whole = measured.dropna(axis="columns")
        return whole[_mean_ranks(self.criterion.sign * whole).sort_values(kind="stable").index]

    @property
    def mean_ranks(self) -> pd.Series:
        return _mean_ranks(self.criterion.sign * self.ranked)

    @property
    def is_tested(self) -> bool:
        return len(self.ranked.columns) <= MOST_TESTED

    @cached_property
    def friedman_p(self) -> float | None:
        """Whether any method differs from the others. The test needs three, on two data sets."""
        if len(self.ranked.columns) < 3 or len(self.ranked) < 2:
            return None
        if (self.ranked.nunique(axis="columns") == 1).all():  # SciPy would divide by zero
            return 1.0
        return float(stats.friedmanchisquare(*self.ranked.to_numpy().T).pvalue)

    @cached_property
    def pairs(self) -> pd.DataFrame:
        """A row for each two methods, the better ranked first."""
        rows = []
        for method, other in combinations(self.ranked.columns if self.is_tested else (), 2):
            leads = self.criterion.sign * (self.ranked[method] - self.ranked[other]).to_numpy()
            p = float(stats.wilcoxon(leads[leads != 0]).pvalue) if np.count_nonzero(leads) > 1 else 1.0
            rows.append({"method": method, "other": other} | _tally(leads) | {"mean_lead": leads.mean(), "p": p})
        pairs = pd.DataFrame(rows, columns=["method", "other", "wins", "losses", "ties", "mean_lead", "p"])
        return pairs.assign(p_holm=holm(pairs["p"].to_numpy(float)))

    @property
    def mean_column(self) -> str:
        return f"mean_{plain_key(self.criterion.key)}"

    def methods(self) -> list[dict[str, Any]]:
        """A row for each. Wins, losses and ties are counted against every other method on every data set."""
        first = self.pairs[self.pairs["method"] == self.ranked.columns[0]]
        against_first = dict(zip(first["other"], first["p_holm"], strict=True))
        rows, blank = [], {key: "" for keys in self.settings.values() for key in keys}  # for a published method
        for method, rank in self.mean_ranks.items():
            leads = self.criterion.sign * (
                self.ranked[[method]].to_numpy() - self.ranked.drop(columns=method).to_numpy()
            )
            row = {"method": method, **blank, **self.settings.get(method, {}), "mean_rank": rank}
            row |= {self.mean_column: self.ranked[method].mean(), "data_sets": len(self.ranked), **_tally(leads)}
            row |= {"p_holm": against_first.get(method), "p_friedman": self.friedman_p, "label": self.label(method)}
            runs = [run for data in self.ranked.index for run in self.runs.get((data, method), ())]
            row |= {"epochs": mean_epochs(runs), "cut_off": sum(run.is_cut_off for run in runs)}
            rows.append(row | {"published": any(method == theirs for _, theirs in self.published)})
        return rows

    def cliques(self) -> list[tuple[int, int]]:
        """The first and last place of each longest run of methods in which no two differ significantly."""
        names, differing = list(self.ranked.columns), self.pairs[self.pairs["p_holm"] < ALPHA]
        apart = set(zip(differing["method"], differing["other"], strict=True))
        cliques: list[tuple[int, int]] = []
        for first in range(len(names)):
            last = first
            while last + 1 < len(names) and not apart.intersection(combinations(names[first : last + 2], 2)):
                last += 1
            if last > first and (not cliques or last > cliques[-1][1]):
                cliques.append((first, last))
        return cliques

    def remarks(self) -> list[str]:
        remarks = []
        if cut_off := dict.fromkeys(self.label(method) for data, method in self.runs if self.is_cut_off(data, method)):
            remarks.append(f"A * marks figures of runs that hit max_epochs before they converged: {listing(cut_off)}.")
        if not self.has_ranking:
            return ["There is no ranking, since too few methods have results on the same data sets.", *remarks]
        sets, count = len(self.ranked), len(self.ranked.columns)
        remarks += self.caveats
        if self.friedman_p is not None:
            remarks.append(f"Friedman's test that the methods are all alike gives p = {self.friedman_p:.2g}.")
        for names, kept in ((self.figures.index, self.ranked.index), (self.figures.columns, self.ranked.columns)):
            if left_out := [name for name in names if name not in kept]:
                remarks.append(f"Left out of the ranking, for missing results: {listing(left_out)}.")
        if not self.is_tested:
            remarks.append(f"Pairs are tested only among up to {MOST_TESTED} methods.")
        elif len(self.pairs) * 2 / 2**sets >= ALPHA:  # the p of a method that wins everywhere
            remarks.append(f"With {count} methods, {sets} data sets are too few for any pair to differ significantly.")
        if self.is_tested and (cliques := self.cliques()) and cliques[0][0] == 0:
            close = map(self.label, self.ranked.columns[: cliques[0][1] + 1])
            remarks.append(f"The leaders are within noise of each other: {listing(close, most=5)}.")
        return remarks


def _spellings(run: Run) -> list[str]:
    """What a paper may call its data set: a table, with or without its folder and its ending, or the whole set."""
    table = PurePath(run.table)
    return [run.table, table.name, table.stem] if run.table else [str(run.settings.get("data"))]


def _unlike_test_rows(found: pd.DataFrame) -> list[str]:
    tests = found.groupby(["data", "method"], sort=False)["test"].agg(frozenset)
    names = [name for name, own in tests.groupby(level="data", sort=False) if len(set(own)) > 1]
    if not names:
        return []
    return [f"The methods were not tested on the same rows of {listing(names, most=4)}. Do they have the same seeds?"]


def holm(p: np.ndarray) -> np.ndarray:
    """Holm's step-down correction, as adjusted p-values in the order given."""
    order, adjusted = np.argsort(p), np.empty(len(p))
    adjusted[order] = np.maximum.accumulate(p[order] * np.arange(len(p), 0, -1))
    return np.minimum(adjusted, 1)


def _mean_ranks(merits: pd.DataFrame) -> pd.Series:
    return merits.rank(axis="columns", ascending=False).mean()


def _tally(leads: np.ndarray) -> dict[str, int]:
    return {"wins": int((leads > 0).sum()), "losses": int((leads < 0).sum()), "ties": int((leads == 0).sum())}


def _name(run: Run, keys: Sequence[str]) -> str:
    """A group's option speaks for itself, and so does the value of a lone key that names a data set."""
    values = {key: value_text(run.settings[key]) for key in keys if run.settings.get(key) is not None}
    is_lone = len(keys) == 1 and picks_rows(keys[0])
    return " ".join(text if is_lone or "." not in key else f"{key}={text}" for key, text in values.items())


@dataclass(frozen=True)
class Lead:
    """Of the first setting over another, on the seeds that both have. One seed gives no p."""

    data: str
    setting: str
    other: str
    seeds: int
    mean_lead: float
    p: float | None
    p_holm: float | None


def leads(summary: Summary) -> list[list[Lead]]:
    """For each data set with several settings, best first."""
    return [found for contest in summary.contests if (found := _leads(contest, summary))]


def _leads(contest: Sequence[Setting], summary: Summary) -> list[Lead]:
    keys, criterion = summary.keys, summary.criteria[0]
    settings = [each for each in contest if each.by_seed(criterion.key) and not each.is_pruned]
    if len(settings) < 2:
        return []
    names = labels([each.runs[0] for each in settings], keys)
    figures = [{seed: criterion.sign * value for seed, value in s.by_seed(criterion.key).items()} for s in settings]
    first, *others = sorted(range(len(settings)), key=lambda each: -np.mean(list(figures[each].values())))
    differences = {
        other: np.array([figures[first][seed] - figures[other][seed] for seed in shared])
        for other in others
        if (shared := [seed for seed in figures[first] if seed in figures[other]])
    }
    p = {other: _paired_p(each) for other, each in differences.items() if len(each) > 1}
    corrected = dict(zip(p, holm(np.array(list(p.values()))).tolist(), strict=True))
    data = " ".join(value_text(settings[0].values[key]) for key in keys if summary.names_data_set(key)).strip()
    return [
        Lead(data, names[first], names[other], len(each), float(each.mean()), p.get(other), corrected.get(other))
        for other, each in differences.items()
    ]


def _paired_p(differences: np.ndarray) -> float:
    """Student's test, two-sided. Wilcoxon's could show nothing with under six seeds."""
    error = differences.std(ddof=1) / math.sqrt(len(differences))
    if not error:
        return 0.0 if differences.any() else 1.0
    return float(2 * stats.t.sf(abs(differences.mean()) / error, len(differences) - 1))


def verdict(found: Sequence[Lead], criterion: Criterion) -> str:
    lead = found[0]
    by = f"By {'the lowest ' * (criterion.sign < 0)}{criterion.title}"
    if not lead.mean_lead:
        return f"{by}, {lead.setting} ties with {lead.other}."
    sentence = f"{by}, {lead.setting} leads {lead.other} by {Spread(lead.mean_lead, None)}"
    if lead.p_holm is None:
        return f"{sentence}. One seed cannot tell that from noise."
    correction = ", with Holm's correction" if len(found) > 1 else ""
    sentence += f" (paired t-test over {lead.seeds} seeds{correction}: p = {lead.p_holm:.2g})."
    if close := [each.other for each in found if each.p_holm is not None and each.p_holm >= ALPHA]:
        return f"{sentence} The leaders are within noise of each other: {listing([lead.setting, *close], most=5)}."
    return f"{sentence} That lead is clear."
