"""A watch claims its output and its state, so that no other command writes to them.

A claim is a hidden file beside the claimed one, which may itself be rotated or replaced. It is locked while the watch
runs, and names the state with which the watch will go on.
"""

import fcntl
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from ocad.errors import InputError


@contextmanager
def claiming(path: Path, state: Path | None) -> Iterator[None]:
    with ExitStack() as stack:
        with suppress(PermissionError):  # a file may be ours to add to, in a folder that is not
            claim = stack.enter_context(_claim_of(path).open("ab", buffering=0))
            if not _lock(claim, fcntl.LOCK_EX):
                raise InputError(f"{path} is in use by another ocad-score. Stop that one first.")
            claim.truncate(0)
            claim.write(os.fsencode(state.resolve()) if state else b"")
        yield


def refuse_if_claimed(path: Path) -> None:
    """For a command that would replace this file."""
    with suppress(FileNotFoundError, PermissionError), _claim_of(path).open("rb") as claim:
        if not _lock(claim, fcntl.LOCK_SH):
            raise InputError(f"{path} is in use by a running watch, and would be lost. Choose another name.")
        state = Path(os.fsdecode(claim.read()))
        if state.is_file() and path.exists():
            raise InputError(
                f"{path} belongs to the watch with the state {state}, and would be lost.\n"
                "Choose another name, or remove the file first."
            )


def _claim_of(path: Path) -> Path:
    path = path.resolve()
    return path.with_name(f".{path.name[:200]}.watch")


def _lock(claim: BinaryIO, kind: int) -> bool:
    """Whether nobody else has it. That is taken on trust where the file system has no locks."""
    try:
        fcntl.flock(claim, kind | fcntl.LOCK_NB)
    except OSError as error:
        return not isinstance(error, BlockingIOError)
    return True
