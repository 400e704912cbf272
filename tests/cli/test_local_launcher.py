import os
import signal
import subprocess
from pathlib import Path

import pandas as pd
import psutil
import pytest

from tests import gate
from tests.running import logged_epochs, read_json, run_process, script, wait_for

KEYS = [*gate.KEYS, "launcher=local", "launcher.jobs=2", "seed=0,1,2", "logger=none", "output_dir=sweep"]
JOBS = [Path(f"sweep/seed-{seed}") for seed in range(3)]
NO_LOCKS = """
import errno, fcntl

def refuse(*arguments):
    raise OSError(errno.ENOSYS, "Function not implemented")

fcntl.flock = refuse
"""


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    gate.install(tmp_path)
    yield
    (tmp_path / "open").touch()


def start():
    return subprocess.Popen([script("train"), *KEYS], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def test_a_killed_worker_fails_alone_and_resumes_even_where_locks_are_refused(tmp_path, monkeypatch):
    (tmp_path / "own/sitecustomize.py").write_text(NO_LOCKS)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "own"))
    sweep = start()
    os.kill(gate.arrival(JOBS[0])["pid"], signal.SIGKILL)
    gate.arrival(JOBS[1])
    Path("open").touch()
    _, errors = sweep.communicate(timeout=120)
    assert sweep.returncode == 1
    assert "1 of 3 jobs did not finish:\n  seed-0: Its process was killed" in errors
    assert pd.read_csv("sweep/summary.csv")[["runs", "failed"]].to_numpy().tolist() == [[2, 1]]
    assert run_process("train", *KEYS, cwd=tmp_path).succeeded().out.count("skipped") == 2
    assert logged_epochs(JOBS[0]) == [1, 2, 3, 4, 5]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_no_worker_outlives_the_command(number):
    sweep = start()
    workers = [psutil.Process(gate.arrival(job)["pid"]) for job in JOBS[:2]]
    sweep.send_signal(number)
    _, errors = sweep.communicate(timeout=60)
    wait_for(lambda: not any(each.is_running() and each.status() != psutil.STATUS_ZOMBIE for each in workers), 10)
    if number == signal.SIGTERM:
        assert (sweep.returncode, "Traceback" in errors) == (143, False)
        assert {read_json(job / "status.json")["error"] for job in JOBS} == {"Stopped by SIGTERM."}
