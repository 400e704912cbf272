"""The protocol that runs followed, and what each method got under it, in the words of a report."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from ocad.errors import listing

PROTOCOLS = {
    "default": "Protocol: default, which keeps some training rows apart to set the threshold.",
    "published": "Protocol: published. No rows are kept apart to set the threshold, so fpr is not held.",
}


@dataclass(frozen=True)
class Treatment:
    """What one run's model got, of all that can differ between the methods on one data set."""

    fitted_share: float
    """Of the normal training rows."""
    labelled_anomalies: int
    guard: bool
    standardised: bool | None = None
    """Of a baseline's columns. A network's scaling is part of its method."""


def treatment_lines(treatments: Mapping[str, Sequence[Treatment]]) -> list[str]:
    """From each method's runs, a sentence for all methods that were treated alike."""
    alike = defaultdict(list)
    for method, own in treatments.items():
        alike[_described(own)].append(method)
    return [f"{listing(methods, most=30)}: {description}." for description, methods in alike.items()]


def _described(runs: Sequence[Treatment]) -> str:
    shares = _span(f"{share:.0%}" for share in sorted(run.fitted_share for run in runs))
    parts = [f"fitted on {shares} of the normal training rows"]
    if any(counts := sorted(run.labelled_anomalies for run in runs)):
        parts.append(f"given {_span(f'{count:,}' for count in counts)} labelled anomalies")
    if scalings := sorted({run.standardised for run in runs if run.standardised is not None}):
        parts.append("columns " + " or ".join("standardised" if each else "scaled from 0 to 1" for each in scalings))
    guards = sorted({run.guard for run in runs})
    parts.append(" or ".join("with" if each else "without" for each in guards) + " the range guard")
    return ", ".join(parts)


def _span(ascending: Iterable[str]) -> str:
    first, *others = dict.fromkeys(ascending)
    return f"{first} to {others[-1]}" if others else first
