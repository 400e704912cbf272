import signal
import time
from types import SimpleNamespace

import pytest


@pytest.fixture
def follow(ocad, monkeypatch):
    """Follow `live.log` in this process. At each pause, `events` runs to its next yield. At its end comes SIGTERM."""

    def run(events, *keys, output="out.jsonl"):
        def next_event(seconds):
            if next(events, "done") == "done":
                signal.raise_signal(signal.SIGTERM)

        clock = SimpleNamespace(sleep=next_event, monotonic_ns=time.monotonic_ns, strftime=time.strftime)
        monkeypatch.setattr("ocad.watch.watching.time", clock)
        return ocad("score", "input=live.log", f"output={output}", "follow=true", *keys)

    return run
