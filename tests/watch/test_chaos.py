"""Random writes, rotations, truncations, kills, wrong clocks and damaged states give what the whole file gives."""

import os
import random
from contextlib import suppress
from functools import partial
from itertools import product
from pathlib import Path

import pandas as pd
import pytest

from ocad.watch.output import Appender
from ocad.watch.scorer import StepScorer
from ocad.watch.state import StateFile
from ocad.watch.tail import LogFile
from tests.making import connections, readings, scan
from tests.running import read_json
from tests.watch.logs import (
    LIVE,
    Killed,
    add,
    as_lines,
    copy_and_truncate,
    let_the_files_clock_tick,
    numbered_lines,
    rename,
    whole,
    written,
)

SEEDS = range(int(os.environ.get("OCAD_CHAOS", "0")))
"""Without these, each kind of row gets one seed, and each kind of seed is used."""
STATE, TEN_YEARS = Path("out.jsonl.state"), 3650 * 86_400


class Chaos:
    """It writes lines in pieces that end anywhere. Once `is_doomed`, the watch dies within one of its next writes.

    With every third seed, the writer starts files with dated names, and nothing is renamed.
    """

    def __init__(self, seed, header, lines, monkeypatch):
        self.random, self.header, self.rest = random.Random(seed), header, b"".join(lines)
        self.piece, self.is_doomed, self.kills, self.rotations = len(self.rest) // 12, False, 0, 0
        self.is_dated, self.is_starting = seed % 3 == 2, False
        for kind, name in ((StateFile, "save"), (StateFile, "note"), (Appender, "_add")):
            monkeypatch.setattr(kind, name, self._mortal(getattr(kind, name)))
        for kind, name in ((StepScorer, "__init__"), (LogFile, "read")):
            monkeypatch.setattr(kind, name, self._after_rotation(getattr(kind, name)))
        if seed % 2:  # so that it is often behind
            monkeypatch.setattr("ocad.watch.tail.BLOCK_BYTES", self.piece // 3)
        add(header, lines[0], to=self.log)
        self.rest = self.rest[len(lines[0]) :]

    @property
    def log(self):
        return Path(f"live.{20260101 + self.rotations}.log") if self.is_dated else LIVE

    def _mortal(self, method):
        def run(*arguments):
            if not self.is_doomed or self.random.random() < 0.6:
                return method(*arguments)
            if isinstance(text := arguments[-1], bytes):
                method(*arguments[:-1], text[: self.random.randrange(len(text) + 1)])
            self.is_doomed, self.kills = False, self.kills + 1
            raise Killed

        return run

    def _after_rotation(self, method):
        """At a start, it comes while the detector is loaded, or between the first look and the first read."""

        def run(*arguments):
            if self.is_starting and self.random.random() < 0.5:
                self.is_starting = False
                let_the_files_clock_tick()
                self.write(rotating=1)
                self.write(rotating=0)
            return method(*arguments)

        return run

    def write(self, rotating):
        cut = self.random.randrange(1, self.piece)
        piece, self.rest = self.rest[:cut], self.rest[cut:]
        add(piece, to=self.log)
        header = self.header if piece.endswith(b"\n") else b""
        if b"\n" in piece and self.random.random() < rotating:
            self.rotations += 1
            ways = [partial(rename, header), copy_and_truncate]
            self.random.choice([partial(add, header, to=self.log)] if self.is_dated else ways)()

    def act(self):
        for _ in range(self.random.choice([1, 1, 3])):
            self.write(rotating=0.3)

    def events(self):
        self.is_starting = False
        while self.rest and self.random.random() < 0.9:
            self.act()
            self.is_doomed |= not self.kills or self.random.random() < 0.3
            yield

    def damage_and_restore(self, run):
        sound, before = STATE.read_bytes(), Path("out.jsonl").read_bytes()
        place = self.random.randrange(len(sound))
        flipped = sound[:place] + bytes([sound[place] ^ 1 << self.random.randrange(8)]) + sound[place + 1 :]
        STATE.write_bytes(self.random.choice([b"", sound[:place], flipped]))
        run(iter(())).refused("damaged")
        assert Path("out.jsonl").read_bytes() == before
        STATE.write_bytes(sound)

    def throw_at(self, follow, *keys):
        def run(events):
            return follow(events, *keys, log="live.2*.log" if self.is_dated else LIVE)

        while self.rest:
            self.is_starting = True
            with suppress(Killed):
                outcome = run(self.events())
                assert outcome.code == 143, outcome.err
            self.act()
            if self.kills == 1 or self.random.random() < 0.2:
                self.damage_and_restore(run)
        self.is_doomed = self.is_starting = False
        outcome = run(iter(()))
        assert outcome.code == 143, outcome.err
        assert self.kills
        assert self.rotations


def with_wrong_clocks(records, seed):
    """Some records are hours or years ahead, and all those of one more entity are two hours ahead."""
    generator, records = random.Random(seed), records.reset_index(drop=True)
    for row in generator.sample(range(100, len(records)), 6):
        records.loc[row, "ts"] += generator.choice([7200, TEN_YEARS - records.ts[row] % 86_400])
    rows = generator.sample(range(100, len(records)), 40)
    records.loc[rows, "host"], records.loc[rows, "ts"] = "10.0.9.9", records.ts[rows] + 7200
    return records


def assert_alike(expected, *columns):
    found = pd.DataFrame(written())
    pd.testing.assert_frame_equal(found[list(columns)], expected[list(columns)], rtol=1e-4)


@pytest.mark.parametrize(("form", "seed"), list(product(["csv", "json"], SEEDS)) or [("csv", 1), ("json", 2)])
def test_rows(ocad, follow, monkeypatch, detector_file, form, seed):
    header, lines = numbered_lines(400, form)
    keys = [f"detector={detector_file}", "keep=[n]"]
    Chaos(seed, header, lines, monkeypatch).throw_at(follow, *keys)
    assert_alike(whole(ocad, header, lines, *keys), "row", "n", "score", "anomaly")


@pytest.mark.parametrize("seed", SEEDS or [0])
def test_a_series_keeps_its_history(ocad, follow, monkeypatch, series_file, seed):
    rows = readings(600, seed=5, start="2025-03-05")
    rows.loc[300:340, "value"] += 6
    rows.loc[random.Random(seed).randrange(600), "time"] += pd.Timedelta(seconds=TEN_YEARS)
    header, lines = as_lines(rows)
    keys = [f"detector={series_file}", "adapt=true"]
    Chaos(seed, header, lines, monkeypatch).throw_at(follow, *keys)
    assert_alike(whole(ocad, header, lines, *keys), "row", "time", "score", "anomaly", "urgency")


@pytest.mark.parametrize("seed", SEEDS or [1])
def test_windows_stay_open(ocad, follow, monkeypatch, windows_file, seed):
    records = pd.concat([connections(2, seed=3), scan("10.0.0.3", 1_700_002_000)]).sort_values("ts")
    header, lines = as_lines(with_wrong_clocks(records, seed))
    keys = [f"detector={windows_file}"]
    Chaos(seed, header, lines, monkeypatch).throw_at(follow, *keys, "summary=summary.json")
    expected = whole(ocad, header, lines, *keys)
    found = pd.DataFrame(written())
    present = found[found.window_start < "2024"].reset_index()
    closed = expected[expected.window_start <= present.window_start.max()]
    assert closed.window_start.nunique() >= 22
    columns = ["host", "window_start", "records", "score", "anomaly", "urgency"]
    pd.testing.assert_frame_equal(present[columns], closed[columns], rtol=1e-4)
    assert list(found.row) == list(range(len(found)))
    assert found.records.sum() + read_json("summary.json")["waiting_records"] == len(lines)
