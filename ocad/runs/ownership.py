"""One writer for each run folder, also where a file lock is refused or holds on one node only.

Beside the lock, the writer holds a lease: a file that names it, and that it touches for as long as it lives. One
that stands still for too long loses the folder, and from then on is refused every write to it.
"""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from filelock import SoftFileLease, Timeout

from ocad.access import narrow
from ocad.atomic import checking_writes
from ocad.errors import InputError
from ocad.locks import file_lock

BEAT_SECONDS = 5.0
SILENT_SECONDS = 60.0
"""A writer on another node counts as dead after this long without a beat."""


@contextmanager
def owning(folder: Path) -> Iterator[None]:
    with ExitStack() as stack:
        try:
            stack.enter_context(file_lock(folder / ".lock", wait=False))
            lease = _leased(folder / ".owner", now=_file_systems_time(folder / ".lock"))
            stack.callback(lease.release)
        except Timeout:
            raise InputError(f"Another run is writing to {folder}. Wait for it, or choose another folder.") from None
        except OSError as error:
            raise InputError(f"The folder {folder} cannot be written: {error.strerror}.") from None
        with checking_writes(folder, partial(_require_held, (folder / ".owner").resolve(), str(lease.token))):
            yield


def _require_held(path: Path, token: str) -> None:
    """It looks for itself. filelock would tell of a loss only some beats after a stopped process has woken."""
    if not path.exists() or token not in path.read_text():
        raise InputError(
            f"This run has lost its hold on {path.parent}, and stops without writing to it.\n"
            "Another run takes the folder of one that stands still for a minute, as a suspended job does."
        )


def _file_systems_time(path: Path) -> float:
    """By the clock that stamps the beats. This node's own may be ahead of it."""
    path.touch()
    return path.stat().st_mtime


def _leased(path: Path, now: float) -> SoftFileLease:
    """Waits until the holder is known to be dead, or raises `Timeout` at its next beat."""
    beat = _last_beat(path)
    if beat and now - beat > SILENT_SECONDS:  # filelock would watch each of a sweep's dead jobs that long again
        path.unlink(missing_ok=True)
    lease = SoftFileLease(path, lease_duration=SILENT_SECONDS, heartbeat_interval=BEAT_SECONDS)
    lease.acquire(cancel_check=lambda: _last_beat(path) not in (beat, None))
    narrow(path)
    return lease


def _last_beat(path: Path) -> float | None:
    """NFS shows a file's present state only to one who opens it."""
    try:
        with path.open() as file:
            return os.fstat(file.fileno()).st_mtime
    except FileNotFoundError:
        return None
