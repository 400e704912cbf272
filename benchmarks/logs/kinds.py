"""Kinds of message: how well they match Loghub's groups, and what they cost."""

import string
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import pyarrow as pa

from benchmarks.logs.bench import DEVELOPMENT, HELD_OUT, Bench
from benchmarks.markdown import markdown_table
from benchmarks.speed.measuring import Figure, alternate, command, seconds, usage
from ocad.features.kinds.fit import fit_kinds
from ocad.tables import ReadOptions, read_chunks

SYSTEMS = {DEVELOPMENT: ("BGL", "Hadoop", "Linux", "OpenSSH"), HELD_OUT: ("Apache", "HDFS", "Spark", "Zookeeper")}
_LINES = 300_000
_REPEATS = 5


def labelled(root: Path, system: str) -> pd.DataFrame:
    """Each line's `Content`, and its group by Loghub, `EventId`."""
    return pd.read_csv(root / f"logs/messages/{system}_kinds.csv.gz", keep_default_na=False)


def grouping_accuracy(groups: pd.Series, kinds: list[str]) -> float:
    """The share of the lines whose kind has exactly the lines of their group."""
    lines = pd.DataFrame({"group": groups, "kind": kinds})
    is_whole, is_pure = (
        lines.groupby(a)[b].transform("nunique") == 1 for a, b in (("group", "kind"), ("kind", "group"))
    )
    return float((is_whole & is_pure).mean())


def _accuracies(bench: Bench) -> str:
    rows, accuracies = [], []
    for part in bench.parts:
        for system in SYSTEMS[part]:
            lines = labelled(bench.root, system)
            messages = pa.array(lines.Content.tolist())
            kinds = fit_kinds([messages]).of(messages).to_pylist()
            accuracies.append(grouping_accuracy(lines.EventId, kinds))
            rows.append([part, system, str(lines.EventId.nunique()), str(len(set(kinds))), f"{accuracies[-1]:.1%}"])
    table = markdown_table(["Messages", "System", "Loghub's groups", "Kinds", "Lines in exactly their group"], rows)
    mean = Figure("Lines in exactly their group, on the mean", float(np.mean(accuracies)), at_least=0.88)
    return f"{table}\n{mean}\n{Figure('In the worst system', min(accuracies), at_least=0.6)}\n"


def _words(count: int) -> list[str]:
    letters = np.random.default_rng(0).choice(list(string.ascii_lowercase), (count, 9))
    return list(map("".join, letters))


def _write_syslog(path: Path, messages: list[str]) -> Path:
    """Ten lines a second."""
    times = pd.date_range("2025-03-01", periods=len(messages), freq="100ms").strftime("%Y-%m-%dT%H:%M:%S.%fZ")
    path.write_text("".join(f"{time} web1 sshd[7]: {text}\n" for time, text in zip(times, messages, strict=True)))
    return path


def _time(name: str, path: Path, training: list[str]) -> Figure:
    columns = [chunk.text("message") for chunk in read_chunks([path], ReadOptions())]
    kinds = fit_kinds([pa.array(training)])
    contenders = {
        "reading": lambda: seconds(lambda: list(read_chunks([path], ReadOptions()))),
        "kinds": lambda: seconds(lambda: list(map(kinds.of, columns))),
    }
    medians = alternate(contenders, _REPEATS)
    return Figure(f"Time of kinds over that of reading: {name}", medians["kinds"] / medians["reading"], at_most=2)


def _costs(bench: Bench, folder: Path) -> Iterator[Figure]:
    real = [text for system in SYSTEMS[DEVELOPMENT] for text in labelled(bench.root, system).Content]
    yield _time("Loghub's messages", _write_syslog(folder / "real.log", real * (_LINES // len(real))), real)
    guesses = [f"Invalid user {word} from 203.0.113.7 port 4471" for word in _words(_LINES)]
    yield _time("every user new", _write_syslog(folder / "guesses.log", guesses), [*real, guesses[0]])
    yield _time("and their kind too", folder / "guesses.log", real)
    new = [f"unit {word} has stopped with status 7" for word in _words(8 * _LINES)]
    yield _time("every message new", _write_syslog(folder / "new.log", new[:_LINES]), real)

    detector = folder / "detector.safetensors"
    bench.train(_write_syslog(folder / "training.log", real[-2000:]), time="time").save(detector)
    keys = [f"detector={detector}", f"output={folder}/out.csv", f"firsts={folder}/firsts.csv", "alerts_only=true"]
    peaks = []
    for count in (len(new) // 2, len(new)):
        log = _write_syslog(folder / "new.log", new[:count])
        peaks.append(usage(command("score"), f"input={log}", *keys).megabytes)
    yield Figure(f"Peak MB, scoring {len(new):,} distinct kinds", peaks[1])
    yield Figure("That over the peak for half as many", peaks[1] / peaks[0], at_most=1.1)


def tables(bench: Bench) -> Iterator[str]:
    yield _accuracies(bench)
    with TemporaryDirectory() as folder:
        yield "\n".join(map(str, _costs(bench, Path(folder)))) + "\n"
