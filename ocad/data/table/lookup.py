"""Find the rows that an output of `ocad-score` is about, in the files that were scored."""

import json
import logging
import re
import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal, DecimalException
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ocad.encoding import Encoder
from ocad.errors import InputError, listing
from ocad.features.history import owners_of
from ocad.features.stage import RECORDS, Grain, Stage
from ocad.features.times.clock import SECOND, Clock
from ocad.features.windows.silence import SETTLING
from ocad.features.windows.windows import WINDOW_START
from ocad.scoring.fingerprints import FINGERPRINT, Fingerprints, spelt
from ocad.scoring.output import URGENCY, copies_in, files_in, output_name
from ocad.scoring.stream import row_numbers
from ocad.tables import Chunk, ReadOptions, Role, read_chunks
from ocad.tables.cells import category_name, is_gap
from ocad.tables.chunk import Skipped
from ocad.tables.files import Neighbours, expanded, files_of, is_rotated_name, natural_order
from ocad.tables.names import find_columns, match_names
from ocad.tables.writer import inert
from ocad.triage.page import rounds

_NAME_THE_INPUT = "Name the files that were scored, in the same order, with data.feedback_from."
_ALLOWED = "If an allow rule took records out of its window, remove its verdict."
_EPISODE = ("episode_start", "episode_end")

log = logging.getLogger(__name__)


class Found(NamedTuple):
    rows: Chunk
    alerts: np.ndarray
    """The position of each row's alert."""
    keys: np.ndarray
    """Each row's line, or its window's start."""


class Missing(NamedTuple):
    """Why an alert's rows were not found."""

    reason: str
    advice: str = _NAME_THE_INPUT
    is_changed: bool = True
    """If not, the files may be as they were scored, and lack only windows that they never held."""

    def __str__(self) -> str:
        return f"{self.reason}\n{self.advice}".strip()


class Findings(NamedTuple):
    found: list[Found]
    missing: dict[int, Missing]
    """By the alert's position."""


class ScoredAgain:
    """A row is found by its key, and must have its alert's fingerprint.

    It is looked for in `files`, or else in those that the output names, starting from `folder`. `is_rotated` adds the
    files that those have been rotated to.
    """

    def __init__(
        self,
        stage: Stage,
        encoder: Encoder,
        options: ReadOptions,
        files: Sequence[Path] | None,
        folder: Path = Path(),
        is_rotated: bool = False,
    ) -> None:
        self._stage, self._grain, self._encoder, self._files, self._folder = stage, stage.grain, encoder, files, folder
        self._options = replace(options, skipped=Skipped())  # scoring left out any damaged row, or it stopped
        self._fingerprints, self._is_rotated = Fingerprints(stage, encoder), is_rotated

    def fingerprints(self, rows: Chunk) -> list[str]:
        return list(spelt(self._fingerprints(rows, self._encoder.read(rows))).to_pylist())

    def rows_of(self, alerts: Chunk) -> Findings:
        """An entity or an episode stands for all windows from the episode's start to its end, and gives all or none."""
        if kept := self._kept_features(alerts):
            key = "line" if rounds.ROUND in alerts.names else "row"
            numbers = alerts.numbers(key) if key in alerts.names else np.zeros(len(alerts))
            return Findings([Found(kept, np.arange(len(alerts)), numbers)], {})
        named = self._files or self._named_files(alerts)
        paths = self._with_rotated(named, alerts) if self._is_rotated else list(filter(self._is_there, named))
        if not paths:
            nowhere = _gone(named[0]) if named else Missing(f"{alerts.source} does not say where its rows are.")
            return Findings([], dict.fromkeys(range(len(alerts)), nowhere))
        found, last = self._own_rows(alerts, paths)
        begun = _positions(found)
        if found and self._grain.length and any(name in alerts.names for name in _EPISODE):
            found = list(self._episodes(alerts, found, paths))
        missing = sorted(set(range(len(alerts))) - _positions(found))
        if not missing:
            return Findings(found, {})
        gone, files = [path for path in named if not self._is_there(path)], listing(paths, most=1)
        are_silent, outlast = silences(alerts, self._grain), self._outlast(alerts, last)

        def why(at: int) -> Missing:
            if are_silent[at] and outlast[at]:
                reason = f"the silence in {alerts.place(at)} goes on past the end of {files}."
                return Missing(reason, advice="", is_changed=False)
            if gone:
                return _gone(gone[0])
            what = "a part of the episode" if at in begun else "the silence" if are_silent[at] else "the alert"
            advice = (
                f"{_NAME_THE_INPUT}\n{_ALLOWED}" if self._grain.is_summary and not are_silent[at] else _NAME_THE_INPUT
            )
            reason = f"{what} in {alerts.place(at)} is not in {files} as it was scored."
            return Missing(reason, advice, is_changed=at not in begun)

        return Findings(found, {at: why(at) for at in missing})

    def _is_there(self, path: Path) -> bool:
        return bool(self._files) or path.is_file()

    def _outlast(self, alerts: Chunk, last: int | None) -> np.ndarray:
        """Which alerts begin by the files' last window or just after it, and are not over before it."""
        if last is None or not self._grain.length:
            return np.zeros(len(alerts), bool)
        firsts = self._keys_of_alerts(alerts)
        ends = firsts + self._grain.length
        if set(_EPISODE) <= set(alerts.names):
            firsts, ends = (Clock(name).read(alerts) for name in _EPISODE)
        return np.asarray((firsts - SETTLING * self._grain.length <= last) & (last < ends))

    def _kept_features(self, alerts: Chunk) -> Chunk | None:
        """The rows themselves, if the output has all their features, and escapes or rounding have not changed those."""
        names, is_output = self._encoder.names, {"score", "p_value", "anomaly"} <= set(alerts.names)
        found = copies_in(alerts.names, names, self._grain) if is_output else match_names(names, alerts.names)
        if len(found) < len(names) or (is_output and self._stage.features):
            return None
        found |= copies_in(alerts.names, self._grain.entity, self._grain)
        rows, marks = alerts.renamed(found), self._marks(alerts)
        return rows if marks is None or marks == self.fingerprints(rows) else None

    def _marks(self, alerts: Chunk) -> list[str] | None:
        """Their fingerprints, if they have ones that can be compared with ours."""
        return self._fingerprints.comparable(cells_of(alerts, FINGERPRINT))

    def _named_files(self, alerts: Chunk) -> list[Path]:
        if self._grain.is_summary:
            names = {name for cell in cells_of(alerts, "lines") for name in files_in(cell)}
        else:
            names = set(filter(None, cells_of(alerts, "source"))) if "line" in alerts.names else set()
        paths = {self._folder / name for name in names}
        for pattern in {each for cell in set(cells_of(alerts, rounds.INPUTS)) for each in _patterns(cell)}:
            path = self._folder / expanded(pattern)
            paths.update(files_of(path) or [path])
        return sorted(paths, key=natural_order)

    def _with_rotated(self, logs: Sequence[Path], alerts: Chunk) -> list[Path]:
        """No file if that adds nothing, or if another day's row in the same line could pass for the right one."""
        is_safe = self._grain.length or rounds.ROUND in alerts.names or self._marks(alerts)
        paths = dict.fromkeys(path for log in logs for path in (*Neighbours(log).rotated, log) if path.is_file())
        return list(paths) if is_safe and paths.keys() - set(logs) else []

    def _read(self, paths: Sequence[Path]) -> Iterator[Chunk]:
        return (chunk for chunk, _ in self._encoder.values(self._stage(read_chunks(paths, self._options))))

    def _own_rows(self, alerts: Chunk, paths: Sequence[Path]) -> tuple[list[Found], int | None]:
        """And the start of the files' last window."""
        wanted, first, last = self._keys_of_alerts(alerts), 0, None
        found: list[Found] = []
        is_open = np.ones(len(alerts), bool)
        for chunk in self._read(paths):
            if RECORDS in alerts.names and RECORDS not in chunk.names:
                raise InputError(
                    f"data.feedback: {alerts.source} is about windows, and this run has single rows.\n"
                    "Give it the data.entity and data.window of the detector that was scored."
                )
            is_here = is_open
            if self._grain.is_summary:
                keys = chunk.facts.times
                last = int(keys[-1]) if len(keys) else last
            elif self._goes_by_number(alerts):
                keys = row_numbers(chunk, first)
            else:
                keys, is_here = chunk.lines, is_open & self._may_be_in(Path(chunk.source), alerts)
            first += len(chunk) - int(chunk.facts.are_missed(len(chunk)).sum())
            positions, near = np.flatnonzero(is_here & np.isin(wanted, keys)), np.flatnonzero(np.isin(keys, wanted))
            if len(positions):
                matches = self._matches(alerts.take(positions), wanted[positions], chunk.take(near), keys[near])
                rows = near[matches[matches >= 0]]
                positions = positions[matches >= 0]
                is_open[positions] = False
                if len(rows):
                    found.append(
                        Found(chunk.take(rows), positions, (keys if self._grain.is_summary else chunk.lines)[rows])
                    )
        return found, last

    def _goes_by_number(self, alerts: Chunk) -> bool:
        """A page's rows were numbered anew in each scoring, so they go by their lines."""
        return bool(self._files) and rounds.ROUND not in alerts.names

    def _may_be_in(self, path: Path, alerts: Chunk) -> np.ndarray:
        may_be = np.ones(len(alerts), bool)
        if not self._files:
            may_be &= [self._was(path, self._folder / name) for name in cells_of(alerts, "source")]
        if rounds.CHECKSUM in alerts.names and not self._marks(alerts):
            checksums = cells_of(alerts, rounds.CHECKSUM)
            fitting = {each for each in set(checksums) if rounds.has_checksum(path, each)}
            may_be &= [each in fitting for each in checksums]
        return may_be

    def _was(self, path: Path, log: Path) -> bool:
        return path == log or (self._is_rotated and path.parent == log.parent and is_rotated_name(path.name, log))

    def _matches(self, alerts: Chunk, wanted: np.ndarray, rows: Chunk, keys: np.ndarray) -> np.ndarray:
        """For each alert, the position of the row with its key and its values, or -1."""
        if marks := self._marks(alerts):
            index = {pair: row for row, pair in enumerate(zip(keys, self.fingerprints(rows), strict=True))}
            return np.array([index.get(pair, -1) for pair in zip(wanted, marks, strict=True)])
        return _match_by_copies(alerts, wanted, rows, keys, self._grain, self._encoder.roles)

    def _keys_of_alerts(self, alerts: Chunk) -> np.ndarray:
        if self._grain.length:
            return Clock(_needed(alerts, WINDOW_START)).read(alerts)
        if self._grain.is_summary:
            return np.zeros(len(alerts), int)
        return alerts.numbers(_needed(alerts, "row" if self._goes_by_number(alerts) else "line"))

    def _episodes(self, alerts: Chunk, worst: Sequence[Found], paths: Sequence[Path]) -> Iterator[Found]:
        """Those that are whole."""
        firsts, ends = (Clock(_needed(alerts, name)).read(alerts) for name in _EPISODE)
        entity = self._grain.entity
        owners: dict[int, str] = {}
        for each in worst:
            owners.update(zip(each.alerts.tolist(), owners_of(each.rows, entity).to_pylist(), strict=True))
        is_found = np.isin(np.arange(len(alerts)), list(owners))
        pieces: dict[int, list[Chunk]] = defaultdict(list)
        numbers: dict[int, list[int]] = defaultdict(list)
        count, opening = 0, None
        for chunk in self._read(paths):
            starts, names = chunk.facts.times, np.array(owners_of(chunk, entity).to_pylist(), object)
            for position in np.flatnonzero(is_found & (firsts <= starts[-1]) & (ends > starts[0])).tolist():
                rows = np.flatnonzero((firsts[position] <= starts) & (starts < ends[position]))
                rows = rows[names[rows] == owners[position]]
                pieces[position].append(chunk.take(rows))
                numbers[position] += (count + rows).tolist()
            opening = opening if count else starts[0]
            count += len(chunk)
        has_earlier = any(set(Neighbours(path).rotated) - set(paths) for path in paths)
        for position, parts in pieces.items():
            alert, windows = alerts.take(np.array([position])), Chunk.joined(parts)
            if cells_of(alert, rounds.WINDOWS)[0]:
                is_whole = self._has_judged_windows(alert, windows)
            else:
                # Lines do not show that a watch had read a part of the first window before a rotation. Row numbers do.
                is_renumbered = cells_of(alert, "row")[0] not in map(str, numbers[position])
                may_be_cut = has_earlier and is_renumbered and firsts[position] == opening
                is_whole = not may_be_cut and self._reaches_as_far(alert, windows, firsts[position], ends[position])
            if is_whole:
                yield Found(windows, np.full(len(windows), position), windows.facts.times)

    def _has_judged_windows(self, alert: Chunk, windows: Chunk) -> bool:
        starts, records = windows.facts.times // SECOND, windows.numbers(RECORDS).astype(int)
        prints = (int(each.removeprefix("x"), 16) & rounds.PRINT for each in self.fingerprints(windows))
        compared = 3 if self._marks(alert) else 2
        ours = {tuple(map(str, window[:compared])) for window in zip(starts, records, prints, strict=True)}
        return all(tuple(each.split(":")[:compared]) in ours for each in cells_of(alert, rounds.WINDOWS)[0].split())

    def _reaches_as_far(self, alert: Chunk, windows: Chunk, first: int, end: int) -> bool:
        """An output does not list an episode's windows. It has their span, and their outermost lines in each file."""
        assert windows.facts.places is not None
        starts = windows.facts.times
        places = [place for each in windows.facts.places.to_pylist() for place in each or ()]
        ours = {str(place[side]) for place in places for side in ("first", "last")}
        theirs = {line for span in re.findall(r":(\d+)-(\d+)(?:; |$)", cells_of(alert, "lines")[0]) for line in span}
        return first in starts and end - (self._grain.length or 0) in starts and theirs <= ours


def silences(alerts: Chunk, grain: Grain) -> np.ndarray:
    """Which of the alerts are known to have empty windows."""
    cells = zip(cells_of(alerts, RECORDS), cells_of(alerts, rounds.INPUTS), strict=True)
    return np.array([bool(grain.length and (records in ("0", "0.0") or inputs)) for records, inputs in cells], bool)


def _gone(path: Path) -> Missing:
    return Missing(f"there is no file {path} here.")


def _patterns(cell: str) -> list[str]:
    with suppress(json.JSONDecodeError):
        if isinstance(patterns := json.loads(cell), list):
            return list(map(str, patterns))
    return []


def _positions(found: Sequence[Found]) -> set[int]:
    return {position for each in found for position in each.alerts.tolist()}


def _needed(alerts: Chunk, column: str) -> str:
    return find_columns("data.feedback", [column], alerts.names, alerts.source)[0]


def cells_of(rows: Chunk, column: str) -> list[str]:
    return list(rows.text(column).fill_null("").to_pylist()) if column in rows.names else [""] * len(rows)


def _match_by_copies(
    alerts: Chunk, wanted: np.ndarray, rows: Chunk, keys: np.ndarray, grain: Grain, roles: Mapping[str, Role]
) -> np.ndarray:
    """For each alert, the position of the row with its key and with every cell that it copied, or -1.

    That is all there is to go by if the output's fingerprints are of other features than this run's.
    """
    names = [*grain.entity, RECORDS] if grain.is_summary else grain.entity
    needed = [output_name(name, grain, f"input_{URGENCY}" in alerts.names) for name in names]
    find_columns("data.feedback", needed, alerts.names, alerts.source)
    copied = copies_in(alerts.names, rows.names, grain)
    copied.pop(WINDOW_START, None)
    log.warning(
        "%s has no fingerprints of this run's features, so only these columns show that its rows are unchanged: %s.",
        *(alerts.source, listing(copied) or "none"),
    )
    hidden = rows.without_secrets(copied)
    theirs = zip(wanted, *(map(category_name, _as_written(alerts, copied[name])) for name in grain.entity), strict=True)
    index: dict[tuple[object, ...], int] = {}
    for form in (rows, hidden):
        ours = zip(keys, *(map(category_name, _as_written(form, name)) for name in grain.entity), strict=True)
        index |= {key: row for row, key in enumerate(ours)}
    matches = np.array([index.get(key, -1) for key in theirs])
    beside, masks = (form.take(matches.clip(min=0)) for form in (rows, hidden))
    for name, copy in copied.items():
        cells = zip(_as_written(alerts, copy), _as_written(beside, name), _as_written(masks, name), strict=True)
        is_time = roles.get(name) is Role.TIME
        matches[[shown != mask and not _may_be(shown, cell, is_time) for shown, cell, mask in cells]] = -1
    return matches


def _as_written(rows: Chunk, column: str) -> list[str]:
    """The same for a cell of the input and for its copy, which a CSV may have escaped."""
    return [cell.strip() for cell in inert(rows.text(column).fill_null("")).to_pylist()]


def _may_be(copy: str, cell: str, is_time: bool) -> bool:
    """A spreadsheet rounds long numbers, and writes times in its own form."""
    if category_name(copy) == category_name(cell) or (is_gap(copy) and is_gap(cell)):
        return True
    try:
        rounded, exact = Decimal(copy.replace(",", ".")), Decimal(cell.replace(",", "."))
        last_digit = max(rounded.adjusted() + 1 - len(rounded.as_tuple().digits), rounded.adjusted() - 14)
        return abs(rounded - exact) < Decimal(1).scaleb(last_digit)
    except DecimalException:
        is_respelt = re.sub(r"\d", "0", copy) != re.sub(r"\d", "0", cell)
        return is_time and is_respelt and _in_one_minute(copy, cell)


def _in_one_minute(copy: str, cell: str) -> bool:
    """Whether day or month comes first. A form that shows too little to be read, such as `34:24.7`, may be any time."""
    import pandas as pd

    with warnings.catch_warnings(action="ignore"):
        copies, times = (
            [pd.to_datetime(text, errors="coerce", dayfirst=order, utc=True) for order in (False, True)]
            for text in (copy, cell)
        )
    return any(pd.isna(one) or abs(one - other) < pd.Timedelta(minutes=1) for one in copies for other in times)
