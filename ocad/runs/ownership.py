"""One writer for each run folder, also where a file lock is refused or holds on one node only.

The writer keeps a file there that names it, and touches that file for as long as it lives.
"""

import json
import os
import platform
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil
from filelock import Timeout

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
            _sign(folder / ".owner")
        except (Timeout, FileExistsError):
            raise InputError(f"Another run is writing to {folder}. Wait for it, or choose another folder.") from None
        except OSError as error:
            raise InputError(f"The folder {folder} cannot be written: {error.strerror}.") from None
        with _beating(folder / ".owner"):
            yield


def _process(pid: int) -> dict[str, Any] | None:
    """The start time tells it from a later process with the same number. None if it has ended."""
    with suppress(psutil.NoSuchProcess):
        if (process := psutil.Process(pid)).status() != psutil.STATUS_ZOMBIE:
            return {"host": platform.node(), "pid": pid, "started": round(process.create_time() - psutil.boot_time())}
    return None


def _sign(path: Path) -> None:
    """Raises `FileExistsError` if a live process has signed."""
    with suppress(FileNotFoundError):
        if not _is_alive(path):
            path.unlink()
    with path.open("x") as file:
        json.dump(_process(os.getpid()), file)


def _read(path: Path) -> tuple[dict[str, Any], float]:
    """The owner and its last beat. NFS shows a file's present state only to one who opens it."""
    with path.open() as file:
        beat = os.fstat(file.fileno()).st_mtime
        try:
            return json.load(file), beat
        except ValueError:  # it is being written
            return {}, beat


def _is_alive(path: Path) -> bool:
    """A process on this node can be looked up. For any other, we wait for its next beat."""
    owner, beat = _read(path)
    if owner.get("host") == platform.node():
        return owner == _process(owner["pid"])
    deadline = min(beat, time.time()) + SILENT_SECONDS
    while time.time() < deadline:
        time.sleep(BEAT_SECONDS / 10)
        if _read(path)[1] != beat:
            return True
    return False


@contextmanager
def _beating(path: Path) -> Iterator[None]:
    def beat() -> None:
        while not done.wait(BEAT_SECONDS):
            with suppress(OSError):
                os.utime(path)

    done = threading.Event()
    threading.Thread(target=beat, daemon=True).start()
    try:
        yield
    finally:
        done.set()
        path.unlink(missing_ok=True)
