"""The reasons for a whole episode, from those of its alerts."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ocad.encoding import Column
from ocad.features.feature import Kind
from ocad.features.stage import Stage
from ocad.scoring.reasons import Reason, reasons_by_row
from ocad.scoring.trained import Trained
from ocad.tables.cells import is_gap
from ocad.triage.page.outline import Outline, spread
from ocad.triage.wording import rounded_apart

MOST_EXPLAINED = 20_000
"""Explaining an alert takes about a millisecond, so parts further down than this get no reasons."""
_OF_A_PART = 24
_OF_AN_ALERT = 8
_LEAST_SHARE = 0.05
_FEW_ROWS, _LITTLE = 0.1, 0.25  # of the normal rows, and of their deviation


@dataclass(frozen=True)
class Finding:
    feature: str
    name: str
    text: str
    """Its value beside the normal one."""


def findings(trained: Trained, outline: Outline, in_depth: set[int], count: int) -> list[list[Finding]]:
    """For each of the first parts. Those that are not `in_depth` are explained by their worst alert."""
    if not trained.references.size:
        return []
    chosen = [
        np.union1d(spread(outline.members(range(part, part + 1)), _OF_A_PART), worst) if part in in_depth else [worst]
        for part, worst in enumerate(outline.worst[:MOST_EXPLAINED])
    ]
    alerts = np.array([alert for each in chosen for alert in each], int)
    found = reasons_by_row(trained, outline.alerts.take(alerts), max(count, _OF_AN_ALERT))
    by_alert = {alert: _folded(found.get(at, []), trained.stage) for at, alert in enumerate(alerts.tolist())}
    columns = zip(trained.encoder.columns, trained.references, strict=True)
    numbers = {column.name: (column, values[np.isfinite(values)]) for column, values in columns if column.is_scalar}

    def says_nothing(reason: Reason) -> bool:
        is_plain = reason.feature in numbers and not trained.stage.feature(reason.feature).tail
        return is_plain and _is_trivial(reason, *numbers[reason.feature])

    def told(reasons: Sequence[Reason]) -> list[Finding]:
        telling = [each for each in reasons if not says_nothing(each)][:count]
        return [Finding(each.feature, each.name, _text(trained, each, each.feature in numbers)) for each in telling]

    return [told(_summed([by_alert[alert] for alert in each], trained.stage)) for each in chosen]


def _is_trivial(reason: Reason, column: Column, normal_rows: np.ndarray) -> bool:
    """Whether a number differs from the similar row's by little, both in size and in how many rows lie between."""
    value, normal = _number(reason.value), _number(reason.normal)
    if not (len(normal_rows) and column.low <= value <= column.high):
        return False
    between = np.mean((min(value, normal) < normal_rows) & (normal_rows < max(value, normal)))
    return bool(between < _FEW_ROWS and abs(value - normal) < _LITTLE * normal_rows.std())


def _folded(reasons: Sequence[Reason], stage: Stage) -> list[Reason]:
    """One that repeats a heavier one adds to its share: if it is about the same column, or counts the same records."""
    kept: list[Reason] = []
    for reason in reasons:
        feature = stage.feature(reason.feature)
        is_measured = stage.feature(feature.title).kind in (Kind.LEVEL, Kind.SHARE, Kind.STATISTIC)
        is_count = stage.grain.is_summary and not is_measured and _number(reason.value) > 1
        for at, earlier in enumerate(kept):
            if stage.feature(earlier.feature).column == feature.column or (is_count and earlier.value == reason.value):
                kept[at] = earlier._replace(share=earlier.share + reason.share)
                break
        else:
            kept.append(reason)
    return kept


def _summed(alerts: Sequence[Sequence[Reason]], stage: Stage) -> list[Reason]:
    """For each column, its typical reason, with its mean share in all the alerts. A row's first counts whole."""
    by_column = defaultdict(list)
    for reasons in alerts:
        for reason in reasons:
            feature = stage.feature(reason.feature)
            times = len(alerts) if feature.kind is Kind.NOVELTY and not stage.grain.is_summary else 1
            by_column[feature.column].append(reason._replace(share=times * reason.share))
    typical = [
        _typical(reasons)._replace(share=sum(each.share for each in reasons) / len(alerts))
        for reasons in by_column.values()
    ]
    folded = _folded(sorted(typical, key=lambda each: -each.share), stage)
    return [*folded[:1], *(each for each in folded[1:] if each.share >= _LEAST_SHARE and each.value != each.normal)]


def _typical(reasons: Sequence[Reason]) -> Reason:
    """Of the feature and the side that weigh most, the one with the middle value."""
    weights: Counter[tuple[str, int]] = Counter()
    for reason in reasons:
        weights[reason.feature, _side(reason)] += round(10_000 * reason.share)
    ((heaviest, _),) = weights.most_common(1)
    alike = [each for each in reasons if (each.feature, _side(each)) == heaviest]
    return sorted(alike, key=lambda each: np.nan_to_num(_number(each.value)))[len(alike) // 2]


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan


def _side(reason: Reason) -> int:
    value, normal = _number(reason.value), _number(reason.normal)
    return (value > normal) - (value < normal)


def _text(trained: Trained, reason: Reason, is_numeric: bool) -> str:
    grain, feature = trained.stage.grain, trained.stage.feature(reason.feature)
    if feature.kind is Kind.NOVELTY:
        return reason.value.removeprefix("first ")
    value, normal = ("missing" if is_gap(text) else text for text in (reason.value, reason.normal))
    if is_numeric:
        value, normal = rounded_apart(_number(value), _number(normal))
        if not grain.is_summary:  # it may be a year or a code
            value, normal = value.replace(",", ""), normal.replace(",", "")
    value += f" (such as {reason.example})" if reason.example else ""
    if not (trained.expects_values or feature.tail):
        return f"{value}, where a similar normal {'window' if grain.is_summary else 'row'} has {normal}"
    normal_is = "usual" if feature.tail else "expected"
    if is_numeric and _side(reason):
        return f"{value}, {'above' if _side(reason) > 0 else 'below'} the {normal_is} {normal}"
    return f"{value}, where {normal} is {normal_is}"
