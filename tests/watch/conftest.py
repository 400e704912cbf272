import signal
import time
from types import SimpleNamespace

import pytest


@pytest.fixture
def clock(monkeypatch):
    """A watch's own time, within a run and between two. A test lets more pass by adding to `seconds_ahead`."""
    clock = SimpleNamespace(seconds_ahead=0, strftime=time.strftime, sleep=time.sleep, monotonic=time.monotonic)
    clock.time_ns = lambda: time.time_ns() + round(clock.seconds_ahead * 1e9)
    clock.monotonic_ns = lambda: time.monotonic_ns() + round(clock.seconds_ahead * 1e9)
    monkeypatch.setattr("ocad.watch.loop.time", clock)
    return clock


@pytest.fixture
def watch(ocad, clock):
    """`ocad-score` in this process. At each pause, `events` runs to its next yield. At its end comes SIGTERM."""

    def run(events, *keys):
        def next_event(seconds):
            if next(events, "done") == "done":
                signal.raise_signal(signal.SIGTERM)

        clock.sleep = next_event
        return ocad("score", *keys)

    return run


@pytest.fixture
def follow(watch):
    def run(events, *keys, log="live.log", output="out.jsonl"):
        return watch(events, f"input={log}", f"output={output}", "follow=true", *keys)

    return run
