"""What Slurm says of itself and of our tasks. `squeue` needs no accounting, which `sacct` would."""

import logging
import os
import re
import subprocess
import time
from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

_ENDED = {"BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED"}
_ENDED |= {"TIMEOUT", "GONE"}
STANDING_STILL = {"SUSPENDED", "STOPPED"}
_NEVER_MET = re.compile(
    r"PartitionTimeLimit|PartitionConfig|MaxMemPerLimit|(QOS|Assoc)Max\w+Per(Job|Node)(Limit)?"  # it asks too much
    r"|QOSMin\w+"  # too little
    r"|Invalid(QOS|Account)|(QOS|Account)NotAllowed|BadConstraints"  # or for what it cannot have
)
_DEFAULT_ARRAY_SIZE = 1001
_SHORTEST_PAUSE, _LONGEST_PAUSE = 2.0, 30.0

log = logging.getLogger(__name__)


def _ask(*command: str) -> str | None:
    """None if Slurm does not answer. The user's own defaults for `squeue` could hide our tasks."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("SQUEUE_")}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    if done.returncode:
        log.warning("%s failed: %s", command[0], " ".join(done.stderr.split())[:200])
        return None
    return done.stdout


class State(NamedTuple):
    name: str
    reason: str = ""

    @property
    def can_never_start(self) -> bool:
        """By default Slurm takes a job whose request can never be met, and then keeps it waiting for ever."""
        return self.name == "PENDING" and bool(_NEVER_MET.fullmatch(self.reason))


@dataclass(frozen=True)
class Queue:
    cluster: str | None = None
    """As `--clusters` takes it, if the tasks are not on this machine's own."""

    def largest_array(self) -> int:
        config = self._ask("scontrol", "show", "config") or ""
        limits = re.findall(r"(?m)(?:^MaxArraySize\s*= |max_array_tasks=)(\d+)", config)
        return max(1, min(map(int, limits), default=_DEFAULT_ARRAY_SIZE))  # 0 turns arrays off

    def states(self, tasks: Collection[str]) -> dict[str, State]:
        """Waits for an answer, however long the controller is away. A task that Slurm has forgotten is `GONE`."""
        options = ("--noheader", "--all", "--array", "--states=all", f"--user={os.getuid()}", "--format=%i %T %r")
        while (answer := self._ask("squeue", *options)) is None:
            time.sleep(5 * _SHORTEST_PAUSE)
        listed = {task: State(*state) for task, *state in re.findall(r"(?m)^ *(\S+) (\S+) ?(.*)", answer)}
        return {task: listed.get(task, State("GONE")) for task in tasks}

    def still_there(self, tasks: Collection[str]) -> set[str]:
        return {task for task, state in self.states(tasks).items() if state.name not in _ENDED} if tasks else set()

    def cancel(self, tasks: Collection[str]) -> None:
        if tasks:
            self._ask("scancel", *tasks)

    def _ask(self, program: str, *arguments: str) -> str | None:
        return _ask(program, *([f"--clusters={self.cluster}"] if self.cluster else []), *arguments)


class TaskWatch:
    """Waits for tasks to end. It asks often at first, and less often the longer they take."""

    def __init__(self, queue: Queue, suspended_seconds: float) -> None:
        self.queue, self.suspended_seconds = queue, suspended_seconds
        self._left: dict[str, State] = {}
        self._start = 0.0

    def add(self, tasks: Collection[str]) -> None:
        self._left |= dict.fromkeys(tasks, State(""))
        self._start = time.monotonic()

    def endings(self) -> dict[str, State]:
        """The next tasks to end. Those that can never start are cancelled, and count as ended.

        Once all that are left have been suspended for so long, it gives them up and returns them.
        """
        last_sign_of_life = time.monotonic()
        while self._left:
            time.sleep(min(max((time.monotonic() - self._start) / 20, _SHORTEST_PAUSE), _LONGEST_PAUSE))
            if ended := self._poll():
                self.queue.cancel([task for task, state in ended.items() if state.can_never_start])
                return ended
            if not all(state.name in STANDING_STILL for state in self._left.values()):
                last_sign_of_life = time.monotonic()
            elif time.monotonic() - last_sign_of_life >= self.suspended_seconds:
                break
        given_up, self._left = self._left, {}
        return given_up

    def _poll(self) -> dict[str, State]:
        ended = {}
        for task, state in self.queue.states(self._left).items():
            # On its way back to the queue, a task passes through a state such as PREEMPTED or NODE_FAIL.
            stays_ended = state.name in _ENDED and self._left[task].name in _ENDED
            if state.name == "COMPLETED" or state.can_never_start or stays_ended:
                ended[task] = self._left[task] if state.name == "GONE" else state
                del self._left[task]
            else:
                self._left[task] = state
        return ended
