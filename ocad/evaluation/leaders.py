"""On one data set, whether the leading setting's lead is more than the noise of its seeds."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import stats

from ocad.errors import listing
from ocad.evaluation.comparison import ALPHA, holm
from ocad.evaluation.names import Criterion
from ocad.evaluation.summary import Setting, Spread, Summary, labels, names_data_set, value_text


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
    return [found for contest in summary.contests if (found := _leads(contest, summary.keys, summary.criteria[0]))]


def _leads(contest: Sequence[Setting], keys: Sequence[str], criterion: Criterion) -> list[Lead]:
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
    data = " ".join(value_text(settings[0].values[key]) for key in keys if names_data_set(key)).strip()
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
