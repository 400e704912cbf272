import errno
import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import pytest

from ocad.training import checkpoints
from tests import gate
from tests.running import has_ended, logged_epochs, read_json, wait_for

KEYS = [*gate.KEYS, "seed=0,1", "logger=none", "output_dir=sweep"]
JOBS = [Path(f"sweep/seed-{seed}") for seed in range(2)]
NO_LOCKS = """
import errno, fcntl

def refuse(*arguments):
    raise OSError(errno.ENOSYS, "Function not implemented")

fcntl.flock = refuse
"""


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.path", sys.path.copy())
    monkeypatch.setattr(checkpoints, "SAVE_SECONDS", 0)  # as the gate's module sets it, but only for this test
    gate.install(tmp_path)
    yield
    (tmp_path / "open").touch()


def test_a_killed_worker_fails_alone_and_resumes_even_where_locks_are_refused(ocad, tmp_path, monkeypatch):
    def refuse(*arguments):
        raise OSError(errno.ENOSYS, "Function not implemented")

    def kill_the_first():
        try:
            os.kill(gate.arrival(JOBS[0])["pid"], signal.SIGKILL)
            gate.arrival(JOBS[1])
        finally:
            Path("open").touch()

    (tmp_path / "own/sitecustomize.py").write_text(NO_LOCKS)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "own"))
    monkeypatch.setattr("fcntl.flock", refuse)
    with ThreadPoolExecutor() as beside:
        killing = beside.submit(kill_the_first)
        sweep = ocad("train", *KEYS, "launcher=local", "launcher.jobs=2")
    killing.result()
    assert sweep.code == 1
    assert "1 of 2 jobs did not finish:\n  seed-0: Its process was killed" in sweep.err
    assert pd.read_csv("sweep/summary.csv")[["runs", "failed"]].to_numpy().tolist() == [[1, 1]]
    assert ocad("train", "-m", *KEYS).succeeded().out.count("skipped") == 1
    assert logged_epochs(JOBS[0]) == [1, 2, 3, 4, 5]


def test_a_stopped_command_ends_its_worker_and_marks_every_job(ocad):
    def stop_the_command():
        worker = gate.arrival(JOBS[0])["pid"]
        signal.pthread_kill(threading.main_thread().ident, signal.SIGTERM)
        return worker

    with ThreadPoolExecutor() as beside:
        stopping = beside.submit(stop_the_command)
        sweep = ocad("train", *KEYS, "launcher=local", "launcher.jobs=1")
    wait_for(lambda: has_ended(stopping.result()), 10)
    assert (sweep.code, "Traceback" in sweep.err) == (143, False)
    assert {read_json(job / "status.json")["error"] for job in JOBS} == {"Stopped by SIGTERM."}
