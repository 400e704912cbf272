"""The columns that keep apart the rounds of marking in a page's `feedback.csv`. Training reads them again."""

import zlib
from pathlib import Path

ROUND = "mark_round"
"""The rows of one have the same columns, features and inputs."""
TIME = "mark_time"
FOLDER = "scored_in"
CHECKSUM = "source_checksum"
"""Of the file of a row without a time. Once the features are others, nothing else shows that it is the same row."""
INPUTS = "scored_inputs"
"""In JSON, for an episode with empty windows. Those are in no file, and only the whole input shows them."""
WINDOWS = "judged_windows"
"""`start:records:print` for each flagged window of an episode: in seconds, a count, and its fingerprint's `PRINT`."""
PRINT = 0xFFFFFF  # enough of a fingerprint to tell two alerts in one place apart
COLUMNS = (ROUND, TIME, FOLDER, CHECKSUM, INPUTS, WINDOWS)
UNKNOWN = "unknown"
_MOST_BYTES = 1 << 22


def checksum(path: Path, size: int = _MOST_BYTES) -> str:
    """Of the file's first bytes, and with their number, so that it still holds when the file has grown."""
    if not path.is_file():
        return UNKNOWN
    with path.open("rb") as file:
        start = file.read(min(size, _MOST_BYTES))
    return f"x{zlib.crc32(start):08x}/{len(start)}"


def has_checksum(path: Path, written: str) -> bool:
    size = written.partition("/")[2]
    return size.isdecimal() and checksum(path, int(size)) == written
