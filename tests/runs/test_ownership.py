import errno
import json
import os
import subprocess
import sys
import threading
import time

import pytest

from ocad import InputError
from ocad.runs import ownership
from ocad.runs.folder import RunFolder

HOLD = """
import fcntl, pathlib, sys
fcntl.flock = lambda *arguments: None
from ocad.runs.folder import RunFolder
with RunFolder(pathlib.Path(sys.argv[1])).locked():
    print(flush=True)
    sys.stdin.read()
"""


@pytest.fixture
def job(tmp_path, monkeypatch):
    monkeypatch.setattr(ownership, "BEAT_SECONDS", 0.05)
    monkeypatch.setattr(ownership, "SILENT_SECONDS", 2.0)
    folder = RunFolder(tmp_path)
    folder.set_status("running")
    return folder


@pytest.mark.parametrize("refusal", [None, errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_live_job_is_known_without_its_lock_and_a_killed_one_frees_its_folder(job, monkeypatch, refusal):
    def refuse(*arguments):
        raise OSError(refusal, os.strerror(refusal))

    if refusal:
        monkeypatch.setattr("fcntl.flock", refuse)
    with subprocess.Popen([sys.executable, "-c", HOLD, job.path], stdin=-1, stdout=-1) as holder:
        holder.stdout.readline()
        job.mark_dead("Killed.")
        assert job.status()["status"] == "running"
        with pytest.raises(InputError, match="Another run is writing"), job.locked():
            pass
        holder.kill()
    job.mark_dead("Killed.")
    assert job.status() == {"status": "failed", "error": "Killed."}


def test_a_job_on_another_node_is_alive_for_as_long_as_it_beats(job, monkeypatch):
    signed, done = threading.Event(), threading.Event()

    def other_node():
        with job.locked():
            (job.path / ".owner").write_text(json.dumps({"host": "elsewhere", "pid": 1}))
            signed.set()
            done.wait()

    monkeypatch.setattr("fcntl.flock", lambda *arguments: None)  # each node has its own locks
    (thread := threading.Thread(target=other_node)).start()
    signed.wait()
    job.mark_dead("Killed.")
    done.set()
    thread.join()
    assert job.status()["status"] == "running"


@pytest.mark.parametrize("last_beat", [-3600, 0, 3600], ids=["long ago", "just now", "by a clock that is ahead"])
def test_a_job_on_another_node_that_has_stopped_beating_is_dead(job, last_beat):
    (job.path / ".owner").write_text(json.dumps({"host": "elsewhere", "pid": os.getpid()}))
    os.utime(job.path / ".owner", (0, time.time() + last_beat))
    job.mark_dead("Killed.")
    assert job.status()["status"] == "failed"
