"""What Slurm says of itself and of our tasks. `squeue` needs no accounting, which `sacct` would."""

import logging
import os
import re
import subprocess
import time
from collections.abc import Collection, Iterator

_ENDED = {"BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED"}
_ENDED |= {"TIMEOUT", "GONE"}
_STANDING_STILL = {"SUSPENDED", "STOPPED"}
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


def largest_array() -> int:
    config = _ask("scontrol", "show", "config") or ""
    limits = re.findall(r"(?m)(?:^MaxArraySize\s*= |max_array_tasks=)(\d+)", config)
    return max(1, min(map(int, limits), default=_DEFAULT_ARRAY_SIZE))  # 0 turns arrays off


def states(tasks: Collection[str]) -> dict[str, str]:
    """Waits for an answer, however long the controller is away. A task that Slurm has forgotten is `GONE`."""
    command = ("squeue", "--noheader", "--all", "--array", "--states=all", f"--user={os.getuid()}", "--format=%i %T")
    while (answer := _ask(*command)) is None:
        time.sleep(5 * _SHORTEST_PAUSE)
    listed = dict(re.findall(r"(?m)^\s*(\S+) (\S+)", answer))
    return {task: listed.get(task, "GONE") for task in tasks}


def still_there(tasks: Collection[str]) -> set[str]:
    return {task for task, state in states(tasks).items() if state not in _ENDED} if tasks else set()


def endings(tasks: Collection[str], suspended_seconds: float) -> Iterator[tuple[str, str]]:
    """Each task with its state, as it ends. It stops short once all that are left have been suspended for so long."""
    left = dict.fromkeys(tasks, "")
    start = last_sign_of_life = time.monotonic()
    while left:
        time.sleep(min(max((time.monotonic() - start) / 20, _SHORTEST_PAUSE), _LONGEST_PAUSE))
        for task, state in states(left).items():
            # On its way back to the queue, a task passes through a state such as PREEMPTED or NODE_FAIL.
            if state == "COMPLETED" or (state in _ENDED and left[task] in _ENDED):
                yield task, state if state != "GONE" else left[task]
                del left[task]
            else:
                left[task] = state
        if not _STANDING_STILL.issuperset(left.values()):
            last_sign_of_life = time.monotonic()
        elif time.monotonic() - last_sign_of_life >= suspended_seconds:
            return
