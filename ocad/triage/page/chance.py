"""What stands out from chance. Any detector flags some normal rows, and a page must not draw those like an attack."""

import math

import numpy as np

from ocad.triage.cases import priorities
from ocad.triage.page.outline import Outline
from ocad.triage.tally import Overview
from ocad.triage.wording import rounded

_BY_CHANCE = 0.01  # the share of the entries above the line that chance may have put there


def standing_out(outline: Outline) -> int:
    """How many at the top do, by Benjamini and Hochberg's rule. Chance gives a priority of x once in e^(x+1)."""
    timeline = outline.cases.timeline
    if not outline.size:
        return 0
    if outline.kind == "entity":
        found, tried = priorities(timeline.entities, timeline.surprises)[outline.owners], len(timeline.names)
    else:  # its alerts were picked from all rows
        rows = np.full(outline.size, len(timeline.flags))
        found, tried = priorities(outline.part_of, timeline.surprises[timeline.flags], rows), 1
    ranks = np.arange(1, outline.size + 1)
    return int(ranks[tried * np.exp(-found - 1) <= _BY_CHANCE * ranks].max(initial=0))


def are_many(overview: Overview) -> bool:
    """Whether there are more alerts than the rate that was asked for gives, had the threshold hit it exactly."""
    expected = overview.expected_alerts
    return overview.drifts or overview.alerts > max(1.5 * expected, expected + 3 * math.sqrt(expected), 2)


def headline(outline: Outline, above: int, overview: Overview) -> str:
    """The page's first sentence."""
    times = rounded(overview.alerts / overview.expected_alerts, 2) if overview.expected_alerts else ""
    many = f"there are {times} times as many alerts as chance gives"
    if above:
        subject = f"1 {outline.kind} stands" if above == 1 else f"{above:,} {outline.plural} stand"
        return f"{subject} out from chance" + (f", and {many}." if are_many(overview) else ".")
    if are_many(overview):
        return f"No single {outline.kind} stands out, but {many}."
    if not overview.alerts:
        return "Nothing stands out from chance: there is no alert."
    return "Nothing stands out from chance: normal data gives about as many alerts, and as odd ones."
