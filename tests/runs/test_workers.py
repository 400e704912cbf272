import os
from contextlib import closing
from dataclasses import dataclass

from ocad.runs.folder import RunFolder
from ocad.runs.launchers.workers import Workers


@dataclass
class Ending:
    folder: RunFolder
    status: str
    device: str

    def run(self):
        self.folder.path.mkdir()
        self.folder.set_status(self.status, device=self.device, pid=os.getpid())


def test_a_worker_takes_job_after_job_until_one_fails_on_its_gpu(tmp_path):
    endings = [("finished", "cuda:0"), ("failed", "cpu"), ("failed", "cuda:0"), ("finished", "cuda:0")]
    tasks = [Ending(RunFolder(tmp_path / str(number)), *each) for number, each in enumerate(endings)]
    with closing(Workers(1, 1, [], print)) as workers:
        workers.run(tasks)
    pids = [task.folder.status()["pid"] for task in tasks]
    assert pids[0] == pids[1] == pids[2] != pids[3]
