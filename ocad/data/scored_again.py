"""Find the rows that an output of `ocad-score` is about, in the files that were scored."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ocad.compat.outputs import match_by_copies
from ocad.encoding import Encoder
from ocad.errors import InputError, listing
from ocad.features.memory import owners_of
from ocad.features.stage import Stage
from ocad.features.summaries import RECORDS
from ocad.features.summing import WINDOW_START
from ocad.features.times import Clock
from ocad.scoring.fingerprints import FINGERPRINT, Fingerprints, spelt
from ocad.scoring.output import copies_in, files_in
from ocad.tables import Chunk, ReadOptions, read_chunks
from ocad.tables.damage import Skipped
from ocad.tables.files import natural_order
from ocad.tables.names import find_columns, match_names
from ocad.triage.page import rounds

_NAME_THE_INPUT = "Name the files that were scored, in the same order, with data.feedback_from."
_EPISODE = ("episode_start", "episode_end")


class Found(NamedTuple):
    rows: Chunk
    alerts: np.ndarray
    """The position of each row's alert."""
    keys: np.ndarray
    """Each row's line, or its window's start."""


class ScoredAgain:
    """A row is found by its key, and must have its alert's fingerprint.

    It is looked for in `files`, or else in those that the output names, starting from `folder`.
    """

    def __init__(
        self, stage: Stage, encoder: Encoder, options: ReadOptions, files: Sequence[Path] | None, folder: Path = Path()
    ) -> None:
        self._stage, self._keys, self._encoder, self._files, self._folder = stage, stage.keys, encoder, files, folder
        self._options = replace(options, skipped=Skipped())  # scoring left out any damaged row, or it stopped
        self._fingerprints = Fingerprints(stage, encoder)

    def fingerprints(self, rows: Chunk) -> list[str]:
        return list(spelt(self._fingerprints(rows, self._encoder.read(rows))).to_pylist())

    def rows_of(self, alerts: Chunk) -> Iterator[Found]:
        """An entity or an episode stands for all windows from the episode's start to its end.

        If some are missing, the error comes after all that were found.
        """
        if kept := self._kept_features(alerts):
            key = "line" if rounds.ROUND in alerts.names else "row"
            numbers = alerts.numbers(key) if key in alerts.names else np.zeros(len(alerts))
            yield Found(kept, np.arange(len(alerts)), numbers)
            return
        paths, gone = (self._files, []) if self._files else self._named_files(alerts)
        found = list(self._own_rows(alerts, paths)) if paths else []
        has_episodes = found and self._keys.length and any(name in alerts.names for name in _EPISODE)
        yield from self._episodes(alerts, found, paths) if has_episodes else found
        if gone:
            raise InputError(f"data.feedback: there is no file {gone[0]} here.\n{_NAME_THE_INPUT}")
        missing = np.setdiff1d(np.arange(len(alerts)), [position for each in found for position in each.alerts])
        if len(missing):
            allowed = (
                "\nIf an allow rule took records out of its window, remove its verdict." if self._keys.count else ""
            )
            raise InputError(
                f"data.feedback: the alert in {alerts.place(missing[0])} is not in {listing(paths, most=1)} as it was "
                f"scored.\n{_NAME_THE_INPUT}{allowed}"
            )

    def _kept_features(self, alerts: Chunk) -> Chunk | None:
        """The rows themselves, if the output has all their features, and escapes or rounding have not changed those."""
        names, is_output = self._encoder.names, {"score", "p_value", "anomaly"} <= set(alerts.names)
        found = copies_in(alerts.names, names, self._keys) if is_output else match_names(names, alerts.names)
        if len(found) < len(names) or (is_output and self._stage.makes_features):
            return None
        found |= copies_in(alerts.names, self._keys.entity, self._keys)
        rows, marks = alerts.renamed(found), self._marks(alerts)
        return rows if marks is None or marks == self.fingerprints(rows) else None

    def _marks(self, alerts: Chunk) -> list[str] | None:
        """Their fingerprints, if they have ones that can be compared with ours."""
        marks = cells_of(alerts, FINGERPRINT)
        return marks if all(mark.startswith(self._fingerprints.prefix) for mark in marks) else None

    def _named_files(self, alerts: Chunk) -> tuple[list[Path], list[Path]]:
        """Those that are there, and those that are gone."""
        if "lines" in alerts.names and self._keys.count:
            names = {name for cell in alerts.text("lines").drop_null().to_pylist() for name in files_in(cell)}
        elif "source" in alerts.names and "line" in alerts.names:
            names = set(alerts.text("source").drop_null().to_pylist())
        else:
            names = set()
        if not names:
            raise InputError(f"data.feedback: {alerts.source} does not say where its rows are.\n{_NAME_THE_INPUT}")
        paths = sorted({self._folder / name for name in names}, key=natural_order)
        return [path for path in paths if path.is_file()], [path for path in paths if not path.is_file()]

    def _read(self, paths: Sequence[Path]) -> Iterator[Chunk]:
        return (chunk for chunk, _ in self._encoder.values(self._stage(read_chunks(paths, self._options))))

    def _own_rows(self, alerts: Chunk, paths: Sequence[Path]) -> Iterator[Found]:
        wanted, first = self._keys_of_alerts(alerts), 0
        for chunk in self._read(paths):
            if RECORDS in alerts.names and RECORDS not in chunk.names:
                raise InputError(
                    f"data.feedback: {alerts.source} is about windows, and this run has single rows.\n"
                    "Give it the data.entity and data.window of the detector that was scored."
                )
            is_here = np.ones(len(alerts), bool)
            if self._keys.count:
                keys = chunk.facts["start"].to_numpy()
            elif self._goes_by_number(alerts):
                keys = first + np.arange(len(chunk))
            else:
                keys, is_here = chunk.lines, self._may_be_in(Path(chunk.source), alerts)
            first += len(chunk)
            positions, near = np.flatnonzero(is_here & np.isin(wanted, keys)), np.flatnonzero(np.isin(keys, wanted))
            if len(positions):
                matches = self._matches(alerts.take(positions), wanted[positions], chunk.take(near), keys[near])
                rows = near[matches[matches >= 0]]
                yield Found(
                    chunk.take(rows), positions[matches >= 0], (keys if self._keys.count else chunk.lines)[rows]
                )

    def _goes_by_number(self, alerts: Chunk) -> bool:
        """A page's rows were numbered anew in each scoring, so they go by their lines."""
        return bool(self._files) and rounds.ROUND not in alerts.names

    def _may_be_in(self, path: Path, alerts: Chunk) -> np.ndarray:
        may_be = np.ones(len(alerts), bool)
        if not self._files:
            may_be &= [self._folder / name == path for name in cells_of(alerts, "source")]
        if rounds.CHECKSUM in alerts.names and not self._marks(alerts):
            checksums = cells_of(alerts, rounds.CHECKSUM)
            fitting = {each for each in set(checksums) if rounds.has_checksum(path, each)}
            may_be &= [each in fitting for each in checksums]
        return may_be

    def _matches(self, alerts: Chunk, wanted: np.ndarray, rows: Chunk, keys: np.ndarray) -> np.ndarray:
        """For each alert, the position of the row with its key and its values, or -1."""
        if marks := self._marks(alerts):
            index = {pair: row for row, pair in enumerate(zip(keys, self.fingerprints(rows), strict=True))}
            return np.array([index.get(pair, -1) for pair in zip(wanted, marks, strict=True)])
        return match_by_copies(alerts, wanted, rows, keys, self._keys, self._encoder.roles)

    def _keys_of_alerts(self, alerts: Chunk) -> np.ndarray:
        if self._keys.length:
            return Clock(_needed(alerts, WINDOW_START)).read(alerts)
        if self._keys.count:
            return np.zeros(len(alerts), int)
        return alerts.numbers(_needed(alerts, "row" if self._goes_by_number(alerts) else "line"))

    def _episodes(self, alerts: Chunk, worst: Sequence[Found], paths: Sequence[Path]) -> Iterator[Found]:
        firsts, ends = (Clock(_needed(alerts, name)).read(alerts) for name in _EPISODE)
        entity = self._keys.entity
        owners: dict[int, str] = {}
        for each in worst:
            owners.update(zip(each.alerts.tolist(), owners_of(each.rows, entity).to_pylist(), strict=True))
        is_found = np.isin(np.arange(len(alerts)), list(owners))
        for chunk in self._read(paths):
            starts, names = chunk.facts["start"].to_numpy(), np.array(owners_of(chunk, entity).to_pylist(), object)
            for position in np.flatnonzero(is_found & (firsts <= starts[-1]) & (ends > starts[0])):
                rows = np.flatnonzero((firsts[position] <= starts) & (starts < ends[position]))
                rows = rows[names[rows] == owners[int(position)]]
                yield Found(chunk.take(rows), np.full(len(rows), position), starts[rows])


def _needed(alerts: Chunk, column: str) -> str:
    return find_columns("data.feedback", [column], alerts.names, alerts.source)[0]


def cells_of(rows: Chunk, column: str) -> list[str]:
    return list(rows.text(column).fill_null("").to_pylist()) if column in rows.names else [""] * len(rows)
