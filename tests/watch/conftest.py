import signal
import time
from types import SimpleNamespace

import pytest


@pytest.fixture
def clock(monkeypatch):
    """A watch's own time, within a run and between two. A test lets more pass by adding to `seconds_ahead`."""
    clock = SimpleNamespace(seconds_ahead=0, strftime=time.strftime, sleep=time.sleep)
    clock.monotonic_ns = lambda: time.monotonic_ns() + round(clock.seconds_ahead * 1e9)
    monkeypatch.setattr("ocad.watch.watching.time", clock)
    monkeypatch.setattr("ocad.watch.launch.wall_clock", lambda: round((time.time() + clock.seconds_ahead) * 1e6))
    return clock


@pytest.fixture
def follow(ocad, clock):
    """Follow `live.log` in this process. At each pause, `events` runs to its next yield. At its end comes SIGTERM."""

    def run(events, *keys, log="live.log", output="out.jsonl"):
        def next_event(seconds):
            if next(events, "done") == "done":
                signal.raise_signal(signal.SIGTERM)

        clock.sleep = next_event
        return ocad("score", f"input={log}", f"output={output}", "follow=true", *keys)

    return run
