import os
import signal
import subprocess
import sys
from contextlib import closing
from dataclasses import dataclass

from ocad.runs.folder import RunFolder
from ocad.runs.launchers.workers import Workers
from tests.running import has_ended, wait_for

BUSY = """
import os, time
from ocad.runs.launchers.workers import Workers

class Endless:
    def run(self):
        print(os.getpid(), flush=True)
        time.sleep(60)

Workers(1, 1, [], print).run([Endless()])
"""


@dataclass
class Ending:
    folder: RunFolder
    status: str
    device: str

    def run(self):
        self.folder.path.mkdir()
        self.folder.set_status(self.status, device=self.device, pid=os.getpid())
        if self.status == "running":
            os.kill(os.getpid(), signal.SIGKILL)

    def conclude(self, reason):
        return reason


def test_a_worker_takes_job_after_job_until_one_fails_on_its_gpu_or_it_is_killed(tmp_path):
    endings = [("finished", "cuda:0"), ("failed", "cpu"), ("failed", "cuda:0"), ("running", "cpu"), ("finished", "cpu")]
    tasks = [Ending(RunFolder(tmp_path / str(number)), *each) for number, each in enumerate(endings)]
    with closing(Workers(1, 1, [], print)) as workers:
        workers.run(tasks)
    pids = [task.folder.status()["pid"] for task in tasks]
    assert pids[0] == pids[1] == pids[2] != pids[3] != pids[4]


@dataclass
class Meeting:
    """It ends only once the job that it awaits has started."""

    folder: RunFolder
    needs_gpu: bool
    awaited: str

    def run(self):
        self.folder.path.mkdir()
        wait_for((self.folder.path.parent / self.awaited).exists, 60)
        self.folder.set_status("finished", pid=os.getpid())


def test_baselines_take_no_place_on_a_gpu_and_networks_no_more_than_there_are(tmp_path):
    jobs = {"baseline": (False, "second"), "first": (True, "baseline"), "second": (True, "first")}
    tasks = [Meeting(RunFolder(tmp_path / name), *each) for name, each in jobs.items()]
    with closing(Workers(3, 3, [], print, gpu_places=1)) as workers:
        workers.run(tasks)
    baseline, first, second = (task.folder.status()["pid"] for task in tasks)
    assert baseline != first == second


def test_no_worker_outlives_a_killed_command():
    with subprocess.Popen([sys.executable, "-c", BUSY], stdout=subprocess.PIPE) as command:
        worker = int(command.stdout.readline())
        command.kill()
    wait_for(lambda: has_ended(worker), 10)
