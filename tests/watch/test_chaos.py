"""Random writes, rotations, truncations and kills give what scoring the whole file gives."""

import os
import random
from contextlib import suppress
from functools import partial
from pathlib import Path

import pandas as pd
import pytest

from ocad.watch.appending import Appending
from ocad.watch.state_file import StateFile
from tests.making import connections, readings, scan
from tests.watch.logs import LIVE, add, copy_and_truncate, numbered_lines, rename, written

SEEDS = range(int(os.environ.get("OCAD_CHAOS", "2")))


class Killed(BaseException):
    pass


class Chaos:
    """It writes lines in pieces that end anywhere. Once `is_doomed`, the watch dies within one of its next writes."""

    def __init__(self, seed, header, lines, monkeypatch):
        self.random, self.header, self.rest = random.Random(seed), header, b"".join(lines)
        self.piece, self.is_doomed, self.kills = len(self.rest) // 12, False, 0
        for kind, name in ((StateFile, "save"), (StateFile, "note"), (Appending, "_add")):
            monkeypatch.setattr(kind, name, self._mortal(getattr(kind, name)))
        if seed % 2:  # so that it is often behind
            monkeypatch.setattr("ocad.watch.log_file.BLOCK_BYTES", self.piece // 3)
        add(header, lines[0])
        self.rest = self.rest[len(lines[0]) :]

    def _mortal(self, method):
        def run(*arguments):
            if not self.is_doomed or self.random.random() < 0.6:
                return method(*arguments)
            if isinstance(text := arguments[-1], bytes):
                method(*arguments[:-1], text[: self.random.randrange(len(text) + 1)])
            self.is_doomed, self.kills = False, self.kills + 1
            raise Killed

        return run

    def act(self):
        for _ in range(self.random.choice([1, 1, 3])):
            cut = self.random.randrange(1, self.piece)
            piece, self.rest = self.rest[:cut], self.rest[cut:]
            add(piece)
            header = self.header if piece.endswith(b"\n") else b""
            if b"\n" in piece and self.random.random() < 0.3:
                self.random.choice([partial(rename, header), copy_and_truncate])()

    def events(self):
        while self.rest and self.random.random() < 0.9:
            self.act()
            self.is_doomed |= not self.kills or self.random.random() < 0.3
            yield

    def throw_at(self, follow, *keys):
        while self.rest:
            with suppress(Killed):
                outcome = follow(self.events(), *keys, "state=state")
                assert outcome.code == 143, outcome.err
            self.act()
        self.is_doomed = False
        outcome = follow(iter(()), *keys, "state=state")
        assert outcome.code == 143, outcome.err
        assert self.kills
        assert LIVE.with_suffix(".log.1").exists()


def whole(ocad, header, lines, *keys):
    Path("whole.txt").write_bytes(b"".join([header, *lines]))
    ocad("score", *keys, "input=whole.txt", "output=whole.jsonl").succeeded()
    return pd.DataFrame(written("whole.jsonl"))


def assert_alike(expected, *columns):
    found = pd.DataFrame(written())
    pd.testing.assert_frame_equal(found[list(columns)], expected[list(columns)], rtol=1e-4)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("form", ["csv", "json"])
def test_rows(ocad, follow, monkeypatch, detector_file, form, seed):
    header, lines = numbered_lines(400, form)
    keys = [f"detector={detector_file}", "keep=[n]"]
    Chaos(seed, header, lines, monkeypatch).throw_at(follow, *keys)
    assert_alike(whole(ocad, header, lines, *keys), "row", "n", "score", "anomaly")


@pytest.mark.parametrize("seed", SEEDS)
def test_a_series_keeps_its_history(ocad, follow, monkeypatch, series_file, seed):
    rows = readings(600, seed=5, start="2025-03-05")
    rows.loc[300:340, "value"] += 6
    header, *lines = rows.to_csv(index=False).encode().splitlines(keepends=True)
    keys = [f"detector={series_file}", "adapt=true"]
    Chaos(seed, header, lines, monkeypatch).throw_at(follow, *keys)
    assert_alike(whole(ocad, header, lines, *keys), "row", "time", "score", "anomaly", "urgency")


@pytest.mark.parametrize("seed", SEEDS)
def test_windows_stay_open(ocad, follow, monkeypatch, windows_file, seed):
    records = pd.concat([connections(2, seed=3), scan("10.0.0.3", 1_700_002_000)]).sort_values("ts")
    header, *lines = records.to_csv(index=False).encode().splitlines(keepends=True)
    keys = [f"detector={windows_file}"]
    Chaos(seed, header, lines, monkeypatch).throw_at(follow, *keys)
    expected = whole(ocad, header, lines, *keys)
    closed = expected[expected.window_start <= written()[-1]["window_start"]]
    assert closed.window_start.nunique() >= 22
    assert_alike(closed, "row", "host", "window_start", "records", "score", "anomaly", "urgency")
