import errno
import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest

from ocad import InputError
from ocad.runs import ownership
from ocad.runs.folder import RunFolder

HOLD = """
import fcntl, pathlib, socket, sys
fcntl.flock = lambda *arguments: None  # each node has its own locks
if sys.argv[2] == "elsewhere":
    socket.gethostname = lambda: "elsewhere"
from ocad.runs import folder, ownership
ownership.BEAT_SECONDS, ownership.SILENT_SECONDS = 0.05, float(sys.argv[3])
with folder.RunFolder(pathlib.Path(sys.argv[1])).locked():
    print(flush=True)
    sys.stdin.read()
"""


@contextmanager
def held(job, node="here"):
    command = [sys.executable, "-c", HOLD, job.path, node, str(ownership.SILENT_SECONDS)]
    with subprocess.Popen(command, stdin=-1, stdout=-1) as holder:
        holder.stdout.readline()
        assert (node in (job.path / ".owner").read_text()) == (node == "elsewhere")
        yield
        holder.kill()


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
    with held(job):
        job.mark_dead("Killed.")
        assert job.status()["status"] == "running"
        with pytest.raises(InputError, match="Another run is writing"), job.locked():
            pass
    job.mark_dead("Killed.")
    assert job.status() == {"status": "failed", "error": "Killed."}


def test_a_job_on_another_node_is_alive_for_as_long_as_it_beats(job):
    with held(job, "elsewhere"):
        job.mark_dead("Killed.")
        assert job.status()["status"] == "running"


@pytest.mark.parametrize("last_beat", [-3600, 0, 3600], ids=["long ago", "just now", "by a clock that is ahead"])
def test_a_job_on_another_node_that_has_stopped_beating_is_dead(job, monkeypatch, last_beat):
    monkeypatch.setattr(ownership, "SILENT_SECONDS", 0.5)
    with held(job, "elsewhere"):
        pass
    os.utime(job.path / ".owner", (0, time.time() + last_beat))
    job.mark_dead("Killed.")
    assert job.status()["status"] == "failed"


def test_the_mark_that_a_killed_job_of_an_earlier_release_left_is_cleared(job, monkeypatch):
    monkeypatch.setattr(ownership, "SILENT_SECONDS", 0.5)
    (job.path / ".owner").write_text(json.dumps({"host": "elsewhere", "pid": os.getpid()}))
    job.mark_dead("Killed.")
    assert job.status()["status"] == "failed"


def test_a_node_whose_clock_is_ahead_leaves_a_live_job_its_folder(job, monkeypatch):
    with held(job, "elsewhere"):
        monkeypatch.setattr(time, "time", lambda now=time.time: now() + 3600)
        job.mark_dead("Killed.")
        assert job.status()["status"] == "running"


@pytest.mark.parametrize("has_ended", [False, True], ids=["while its successor runs", "after it"])
def test_a_job_that_has_lost_its_folder_writes_nothing_more(job, has_ended):
    with job.locked():
        (job.path / ".owner").unlink()
        if not has_ended:
            (job.path / ".owner").write_text("another's")
        with pytest.raises(InputError, match="lost its hold"):
            job.set_status("finished")
    assert job.status()["status"] == "running"
    assert (job.path / ".owner").exists() != has_ended
