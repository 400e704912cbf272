"""Find files and read their bytes, gzipped or not, from a path or a pipe."""

import glob
import gzip
import io
import os
import re
import sys
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, BinaryIO

from tqdm import tqdm

from ocad.errors import InputError
from ocad.progress import progress_bar

STANDARD_INPUT = Path("-")
_MAGIC_BYTES = 8


class CutOffError(InputError):
    """A compressed file ends before its data does."""


def find_files(patterns: str | Path | Iterable[str | Path]) -> list[Path]:
    """The files that names or globs stand for. A glob's files come in natural order: `day2` before `day10`."""
    files = []
    for pattern in [patterns] if isinstance(patterns, str | Path) else patterns:
        path = Path(os.path.expanduser(pattern))  # noqa: PTH111 - Path raises for an unknown user
        if path.is_dir():
            raise InputError(f"{path} is a folder. Name a file in it, or several with a glob such as '{path}/*.csv'.")
        if path == STANDARD_INPUT or path.exists():
            files.append(path)
        elif matches := [Path(each) for each in glob.glob(str(path), recursive=True) if Path(each).is_file()]:  # noqa: PTH207
            files += sorted(matches, key=lambda each: re.sub(r"\d+", lambda run: run[0].zfill(20), str(each)))
        else:
            raise InputError(f"There is no file {path}. Relative names start from {Path.cwd()}.")
    if not files:
        raise InputError("The list of files is empty.")
    return files


class _Peeked(io.RawIOBase):
    """A stream whose first bytes are known. It returns what has arrived, without waiting for a full buffer."""

    def __init__(self, file: Any, progress: tqdm | None = None) -> None:
        self._file, self._progress = file, progress
        self.magic = self._pending = file.read(_MAGIC_BYTES)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._pending or self._file.read1(len(buffer))
        size = min(len(buffer), len(data))
        buffer[:size], self._pending = data[:size], data[size:]
        if self._progress is not None:
            self._progress.update(size)
        return size


@dataclass(frozen=True)
class Stream:
    name: str
    file: io.BufferedReader
    magic: bytes
    path: Path | None
    """Set if the bytes are just those of a regular file."""
    live: bool
    """Whether the bytes come down a pipe, so that more may be a long time coming."""

    def seekable(self) -> BinaryIO:
        return self.path.open("rb") if self.path else io.BytesIO(self.file.read())


@contextmanager
def open_stream(path: Path) -> Iterator[Stream]:
    name = "standard input" if path == STANDARD_INPUT else str(path)
    with ExitStack() as stack:
        try:
            file: IO[bytes] = sys.stdin.buffer if path == STANDARD_INPUT else stack.enter_context(path.open("rb"))
        except OSError as error:
            raise InputError(f"{name} cannot be read: {error.strerror}.") from None
        live = not file.seekable()
        size = None if live else os.fstat(file.fileno()).st_size
        raw = _Peeked(file, stack.enter_context(progress_bar(path.name, size, "B")))
        direct = None if live or path == STANDARD_INPUT else path
        try:
            if raw.magic.startswith(b"\x1f\x8b"):
                raw, direct = _Peeked(gzip.GzipFile(fileobj=io.BufferedReader(raw))), None
            if not raw.magic:
                raise InputError(f"{name} is empty. Fetch or export it again.")
            yield Stream(name, io.BufferedReader(raw), raw.magic, direct, live)
        except EOFError:
            raise CutOffError(f"{name} is a gzip file that is cut off. Fetch or copy it again.") from None
        except (gzip.BadGzipFile, zlib.error) as error:
            raise InputError(f"{name} is a damaged gzip file ({error}). Fetch or copy it again.") from None
