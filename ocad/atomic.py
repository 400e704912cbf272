"""Files that are written whole or not at all."""

import glob
import json
import os
import platform
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from secrets import token_hex
from typing import Any

from ocad.access import create_scratch, publish

PARTIAL = ".*.partial"

_checks: dict[Path, Callable[[], None]] = {}


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield an empty scratch file beside `path`, which takes its place only if the block succeeds."""
    path = path.resolve()  # a link stays a link
    scratch = path.with_name(PARTIAL.replace("*", f"{_stem(path)}.{os.getpid()}.{token_hex(4)}"))
    try:
        create_scratch(scratch)
        yield scratch
        with scratch.open("r+b") as file:
            os.fsync(file.fileno())
        publish(scratch, path)
        for check in filter(None, map(_checks.get, path.parents)):
            check()
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


@contextmanager
def checking_writes(folder: Path, check: Callable[[], None]) -> Iterator[None]:
    """`check` is called just before a file in this folder is replaced, and may raise to prevent that."""
    folder = folder.resolve()
    _checks[folder] = check
    try:
        yield
    finally:
        del _checks[folder]


def _stem(path: Path) -> str:
    """It names the machine, since a process id means nothing on another."""
    return f"{path.name[:50]}.{zlib.crc32(platform.node().encode()):x}"


def remove_abandoned(path: Path) -> None:
    """Remove what killed processes of this machine had written toward `path`."""
    path = path.resolve()
    for scratch in path.parent.glob(PARTIAL.replace("*", f"{glob.escape(_stem(path))}.*")):
        import psutil

        process = scratch.name.split(".")[-3]
        if process.isdecimal() and not psutil.pid_exists(int(process)):
            scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def write_json(path: Path, content: Any) -> None:
    write_text(path, json.dumps(content, indent=2, allow_nan=False) + "\n")
