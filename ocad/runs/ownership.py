"""One writer for each run folder, also where a file lock is refused or holds on one node only.

Beside the lock, the writer holds a lease: a file that names it, and that it touches for as long as it lives.
"""

import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import SoftFileLease, Timeout

from ocad.access import narrow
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
            stack.callback(_leased(folder / ".owner").release)
        except Timeout:
            raise InputError(f"Another run is writing to {folder}. Wait for it, or choose another folder.") from None
        except OSError as error:
            raise InputError(f"The folder {folder} cannot be written: {error.strerror}.") from None
        yield


def _leased(path: Path) -> SoftFileLease:
    """Waits until the holder is known to be dead, or raises `Timeout` at its next beat."""
    beat = _last_beat(path)
    if beat and time.time() - beat > SILENT_SECONDS:  # filelock would watch each of a sweep's dead jobs that long again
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
