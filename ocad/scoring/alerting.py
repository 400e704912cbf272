"""From a stream's scores to its p-values, alerts, incidents and notices, one row after another.

The threshold runs along: a row's p-value is the share of the latest scores that are as high, and those start as
training's. Alerts must count among them, or the threshold would sink, but no attack may hide behind its own. So an
alert waits until its incident is over, and then counts as only moderately high. One that has lasted counts as it is.
"""

from typing import Any, NamedTuple, Self

import numpy as np

from ocad.compiled import compiled
from ocad.features.history import Roster, Sequences
from ocad.features.incidents import INCIDENT, add_alert, has_lasted, is_open
from ocad.scoring.calibration import Calibration

_FEWEST_ALERTS = 10  # that the latest scores should hold, for a steady threshold
_MOST_SCORES = 1 << 17
_USUAL_MOST_SCORES = 1 << 14
_OF_THE_TAIL = 0.25  # is the most that one incident fills, so that it cannot set the threshold
_MUCH_WORSE = 3  # times the weight of the incident's last notice
_OF_A_RECORD = 0.2  # is the weight of an alert that is as loud as its entity's loudest so far
_RECORD_FADES, _LEAST_WEIGHT = 1e-4, 1e-3

NOTICES = np.dtype(
    [("incident", "i8"), ("row", "i8"), ("is_open", "?"), *((n, "f8") for n in ("told", "record", "before"))]
)
"""Of an entity: the number of its latest incident, which is its first row's; its latest row, and whether that was in
the incident; the weight of the last notice; and its highest loudness, now and before the incident."""
_WAITING = np.dtype([("entity", "i8"), ("incident", "i8"), ("score", "f8")])
_COUNTERS = np.dtype([(name, "i8") for name in ("learnt", "first_waiting", "waiting")])


class ScoredRows(NamedTuple):
    scores: np.ndarray
    numbers: np.ndarray
    steps: np.ndarray
    days: np.ndarray
    novelties: np.ndarray
    """How many deviations a row lies from all that its entity has had."""
    are_held: np.ndarray
    """If the incident of such a row lasts, its column falls silent, and the threshold need not rise."""
    are_suspect: np.ndarray
    """Such a row is no false alarm, and is not learnt."""
    are_silenced: np.ndarray
    """Nor is such a row, and it opens no incident."""


class Verdicts(NamedTuple):
    p_values: np.ndarray
    flags: np.ndarray
    loudness: np.ndarray
    """How many times as far above the median as the threshold a score is."""
    incidents: np.ndarray
    urgencies: np.ndarray


class Latest(NamedTuple):
    ascending: np.ndarray
    in_turn: np.ndarray
    waiting: np.ndarray
    """These two are rings, in the order in which the scores came."""
    counters: np.ndarray

    @classmethod
    def running(cls, calibration: Calibration) -> Self:
        """Training's are forgotten in an order that favours none."""
        trained, wanted = calibration.bounds, int(_FEWEST_ALERTS / calibration.target_fpr)
        size = max(min(len(trained) // 2, _USUAL_MOST_SCORES), min(wanted, _MOST_SCORES))
        count = min(len(trained), size)
        kept = trained[(len(trained) + 1) * np.arange(1, count + 1) // (count + 1) - 1]
        latest = cls(np.zeros(size), np.zeros(size), np.zeros(size // 4, _WAITING), np.zeros(1, _COUNTERS))
        latest.ascending[:count], latest.in_turn[:count] = kept, np.random.RandomState(0).permutation(kept)
        latest.counters["learnt"] = count
        return latest

    @classmethod
    def fixed(cls, calibration: Calibration) -> Self:
        counters = np.array([(len(calibration.bounds), 0, 0)], _COUNTERS)
        return cls(calibration.bounds, np.empty(0), np.empty(0, _WAITING), counters)


class Alerting:
    """Of one stream, whose memory is in `latest` and `roster`."""

    def __init__(self, calibration: Calibration, adapts: bool, latest: dict[str, np.ndarray], roster: Roster) -> None:
        if adapts and not latest:
            latest.update(Latest.running(calibration)._asdict())
        self._latest = Latest(**latest) if adapts else Latest.fixed(calibration)
        self._fpr, self._adapts, self._roster = calibration.target_fpr, adapts, roster
        self._record = max(calibration.loudness(calibration.scores[-1]), 1.0)

    def __call__(self, rows: ScoredRows, entities: Sequences, learns: bool = True) -> Verdicts:
        count = len(rows.scores)
        found = Verdicts(np.zeros(count), np.zeros(count, bool), np.zeros(count), np.zeros(count, int), np.zeros(count))
        if count:
            positions, arrays = self._roster.positions(entities, _no_incidents), self._roster.arrays
            settings = self._fpr, self._record, self._adapts and learns
            _judge(rows, positions, arrays["incidents"], arrays["notices"], self._latest, *settings, found)
        return found


def _no_incidents(rows: np.ndarray) -> dict[str, np.ndarray]:
    return {"incidents": np.zeros(len(rows), INCIDENT), "notices": np.zeros(len(rows), NOTICES)}


@compiled
def _judge(
    rows: ScoredRows,
    entities: np.ndarray,
    incidents: np.ndarray,
    notices: np.ndarray,
    latest: Latest,
    fpr: float,
    trained_record: float,
    adapts: bool,
    found: Verdicts,
) -> None:
    for row in range(len(entities)):
        score, step, day, number = rows.scores[row], rows.steps[row], rows.days[row], rows.numbers[row]
        count = min(latest.counters[0]["learnt"], len(latest.ascending))
        known, tail = latest.ascending[:count], max(int(fpr * (count + 1) + 1e-9), 1)
        threshold = known[count - tail]
        reach = max(threshold - known[count // 2], 1e-9)
        is_alert, loudness = score > threshold, 1 + (score - threshold) / reach
        found.p_values[row] = (1 + count - np.searchsorted(known, score)) / (count + 1)
        found.flags[row], found.loudness[row] = is_alert, loudness
        if rows.are_silenced[row]:
            continue

        incident, own = incidents[entities[row]], notices[entities[row]]
        was_open = is_open(incident, step)
        own["row"], own["is_open"], own["record"] = number, was_open or is_alert, own["record"] * (1 - _RECORD_FADES)
        if is_alert:
            if not was_open:
                own["incident"], own["told"], own["before"] = number, 0, own["record"]
            add_alert(incident, step, day, loudness)
            found.incidents[row] = own["incident"]
            found.urgencies[row] = _urgency(own, rows.novelties[row], loudness / max(own["before"], trained_record))
        if not adapts or rows.are_suspect[row]:
            continue

        own["record"] = max(own["record"], min(loudness, _MUCH_WORSE**2 * max(own["before"], trained_record)))
        if not is_alert or (has_lasted(incident, day) and not rows.are_held[row]):
            _learn(latest, score)
        elif incident["alerts"] <= np.ceil(_OF_THE_TAIL * tail):
            _wait(latest, entities[row], own["incident"], min(score, threshold + reach))
        _review(latest, notices, number)


@compiled
def _urgency(own: Any, novelty: float, of_the_record: float) -> float:
    """Above 0 for an incident's first alert, and for one that is much worse than its last notice."""
    of_loudness = _OF_A_RECORD * min(of_the_record, 1.0) ** 2 + max(of_the_record - 1, 0.0) / 2
    weight = max(novelty + of_loudness, _LEAST_WEIGHT)
    if weight <= _MUCH_WORSE * own["told"]:
        return 0.0
    own["told"] = max(weight, _OF_A_RECORD / _MUCH_WORSE)
    return float(np.log2(1 + weight))


@compiled
def _wait(latest: Latest, entity: int, incident: int, score: float) -> None:
    counters = latest.counters[0]
    if counters["waiting"] < len(latest.waiting):
        alert = latest.waiting[(counters["first_waiting"] + counters["waiting"]) % len(latest.waiting)]
        alert["entity"], alert["incident"], alert["score"] = entity, incident, score
        counters["waiting"] += 1


@compiled
def _review(latest: Latest, notices: np.ndarray, row: int) -> None:
    """Learn the alert that has waited longest, or send it to the back if its incident goes on."""
    counters = latest.counters[0]
    if not counters["waiting"]:
        return
    alert = latest.waiting[counters["first_waiting"]]
    counters["first_waiting"] = (counters["first_waiting"] + 1) % len(latest.waiting)
    counters["waiting"] -= 1
    own = notices[min(alert["entity"], len(notices) - 1)]  # or its entity has been forgotten
    is_gone = row - own["row"] > len(latest.waiting)  # it may never come back to end its incident
    if own["incident"] == alert["incident"] and own["is_open"] and not is_gone:
        _wait(latest, alert["entity"], alert["incident"], alert["score"])
    else:
        _learn(latest, alert["score"])


@compiled
def _learn(latest: Latest, score: float) -> None:
    """In the place of the oldest, if there is no room."""
    counters, ascending, size = latest.counters[0], latest.ascending, len(latest.ascending)
    count, turn = min(counters["learnt"], size), counters["learnt"] % size
    free = np.searchsorted(ascending, latest.in_turn[turn]) if count == size else count
    place = np.searchsorted(ascending[:count], score)
    if place > free:
        place -= 1
        _copy(ascending[free + 1 : place + 1].copy(), ascending[free:place])
    else:
        _copy(ascending[place:free].copy(), ascending[place + 1 : free + 1])
    ascending[place] = latest.in_turn[turn] = score
    counters["learnt"] += 1


@compiled
def _copy(source: np.ndarray, target: np.ndarray) -> None:
    """This compiles to a block move, which an assignment of slices does not."""
    for at in range(min(len(source), len(target))):
        target[at] = source[at]
