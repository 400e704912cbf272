"""File locks, on file systems that may refuse them."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from ocad.access import create

_REFUSALS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)  # Lustre without `flock`, and NFS without its lock daemon


@contextmanager
def file_lock(path: Path, wait: bool) -> Iterator[bool]:
    """Yields whether the lock is held, which it is not where locks are refused. A killed process frees its own.

    Raises filelock's `Timeout` if another process has it and `wait` is false.
    """
    create(path)
    lock = FileLock(path, fallback_to_soft=False)
    try:
        lock.acquire(blocking=wait)
    except OSError as error:
        if error.errno not in _REFUSALS:
            raise
    try:
        yield lock.is_locked
    finally:
        lock.release()
