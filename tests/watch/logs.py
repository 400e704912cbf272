"""What writers and logrotate do to a log."""

import gzip
import json
import os
import shutil
import time
from pathlib import Path

import pandas as pd
import pytest

from ocad import AnomalyClassifier
from tests.making import flows

LIVE = Path("live.log")


class Killed(BaseException):
    """It ends a watch in this process as a kill would, before anything more is saved."""


def barely_trained(rows, **keys):
    """For a test that asks nothing of the network. The keys are those of `data`."""
    return AnomalyClassifier(fpr=0.02, data_params=keys, trainer_params={"max_epochs": 1}).fit(rows).detector_


def numbered_lines(rows, form="csv"):
    """A header, and lines whose column `n` counts them. The columns are not in the order of training."""
    table = flows(rows, seed=1).assign(n=range(rows)).iloc[:, ::-1]
    if form == "json":
        return b"", table.to_json(orient="records", lines=True, force_ascii=False).encode().splitlines(keepends=True)
    header, *lines = table.to_csv(index=False).encode().splitlines(keepends=True)
    return header, lines


def as_lines(records):
    header, *lines = records.to_csv(index=False).encode().splitlines(keepends=True)
    return header, lines


def replay(lines, at_once=40):
    for start in range(0, len(lines), at_once):
        add(*lines[start : start + at_once])
        yield


def add(*pieces, to=LIVE):
    with Path(to).open("ab") as file:
        file.write(b"".join(pieces))


def _make_room():
    """As logrotate with `delaycompress`. It keeps each file's time."""
    for path in sorted(Path().glob("live.log.*.gz"), key=lambda path: -int(path.name.split(".")[2])):
        path.rename(f"live.log.{int(path.name.split('.')[2]) + 1}.gz")
    if (last := Path("live.log.1")).exists():
        Path("live.log.2.gz").write_bytes(gzip.compress(last.read_bytes()))
        os.utime("live.log.2.gz", ns=(last.stat().st_mtime_ns,) * 2)
        last.unlink()


def rename(header=b""):
    _make_room()
    LIVE.rename("live.log.1")
    add(header)


def copy_and_truncate():
    _make_room()
    Path("live.log.1").write_bytes(LIVE.read_bytes())
    os.truncate(LIVE, 0)


def let_the_files_clock_tick():
    """It is coarse. Without this, what is done just after a start could be dated before it."""
    time.sleep(0.02)


def require(program):
    """Without it a test skips, but never in CI."""
    if not shutil.which(program):
        (pytest.fail if os.environ.get("OCAD_REQUIRE_DATA") else pytest.skip)(f"{program} is not installed")


def has_lines(path, count):
    return lambda: Path(path).exists() and Path(path).read_text().count("\n") >= count


def written(*paths):
    """Every line must be valid."""
    return [json.loads(line) for path in paths or ["out.jsonl"] for line in Path(path).read_text().splitlines()]


def whole(ocad, header, lines, *keys):
    """What scoring them as one file gives."""
    Path("whole.txt").write_bytes(b"".join([header, *lines]))
    ocad("score", *keys, "input=whole.txt", "output=whole.jsonl").succeeded()
    return pd.DataFrame(written("whole.jsonl"))


def numbers(*paths):
    return [int(row["n"]) for row in written(*paths)]
