"""`ocad-records`."""

import sys
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from itertools import combinations
from pathlib import Path
from typing import TYPE_CHECKING, Any
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa

from ocad.cli.arguments import Items, keyword_command, load_detector, refuse_overwriting
from ocad.cli.console import Exit, say
from ocad.errors import InputError
from ocad.features.context import clock_of
from ocad.features.history import owners_of
from ocad.features.times.calendar import Timekeeper
from ocad.features.times.clock import Clock
from ocad.masking import has_mask
from ocad.tables import Chunk, find_files, read_chunks
from ocad.tables.files import Neighbours
from ocad.tables.names import find_columns, match_names, unique_names
from ocad.tables.options import read_options
from ocad.tables.writer import STANDARD_OUTPUT, table_writer
from ocad.triage.page.command import entity_text

if TYPE_CHECKING:
    from ocad.detector import Detector


def run(
    *,
    detector: Path,
    input: Items,
    entity: str | None = None,
    by: Items | None = None,
    keep: Items | None = None,
    start: datetime | None = None,
    end: datetime | None = None,
    rotated: bool = False,
    output: Path = STANDARD_OUTPUT,
    config_dir: str | None = None,
    **reading: Any,
) -> Exit:
    """Print the records behind an alert, each with its file and line. The page of ocad-score shows this command.

    Keys:
      detector=PATH      the detector that scored them, which knows their entity and their time
      input=FILE         what was scored
      entity=NAME        only this entity's, masked or not. For several columns, put ", " between their values
      by=[COLUMN,...]    the columns that name it, if they are not the detector's entity
      keep=[COLUMN,...]  columns whose secrets are not masked
      start=TIME         only from this time on, such as 2024-04-20T03:10. Without a zone, it is in the detector's
      end=TIME           only before this time
      rotated=true       also read the files that the last input has been rotated to
      output=FILE        .csv, .tsv, .jsonl or .parquet (default: standard output)
      and the keys with which ocad-score reads a file

    Example:
      ocad-records detector=office input=logs/tuesday entity=10.0.0.7 start=2024-04-20T03:10 end=2024-04-20T04:05
    """
    paths, loaded = find_files(input), load_detector(detector, config_dir)
    if rotated:
        paths = [*paths[:-1], *(path for path in Neighbours(paths[-1]).rotated if path not in paths), paths[-1]]
    refuse_overwriting([output], paths, copies_verdicts=True)
    columns = by or loaded.stage.grain.entity
    if entity is not None and not columns:
        raise InputError("entity needs by=[COLUMN], since this detector was trained without data.entity.")
    if (start or end) and not loaded.time_column:
        raise InputError("start and end need a detector whose training table had a time.")
    options = loaded.like_training(read_options(**reading))
    records = loaded.stage.before_summing()(read_chunks(paths, options))
    times = (_microseconds(time, loaded.time_zone, is_end) for time, is_end in ((start, False), (end, True)))
    found = list(_chosen(loaded, records, columns, entity, *times))
    names = list(dict.fromkeys(name for chunk in found for name in chunk.names))
    plain = {*loaded.reader.units, *(find_columns("keep", keep or (), names, "the input") if names else ())}
    with table_writer(output) as write:
        for chunk in found:
            cells = chunk.renamed({name: name for name in names}).without_secrets(set(names) - plain)
            arrays = [pa.repeat(chunk.source, len(chunk)), pa.array(chunk.lines), *map(cells.text, names)]
            write(pa.record_batch(arrays, names=unique_names(["source", "line", *names])))
    say(f"Found {sum(map(len, found)):,} record(s).", sys.stderr)
    return Exit.DONE


def _microseconds(time: datetime | None, zone: str | None, is_end: bool) -> int | None:
    """Of an hour that the clocks show twice, it takes in both."""
    if time is None:
        return None
    if not time.tzinfo:
        time = time.replace(tzinfo=ZoneInfo(zone) if zone else UTC, fold=is_end)
    return (time - datetime.fromtimestamp(0, UTC)) // timedelta(microseconds=1)


def _chosen(
    detector: "Detector",
    records: Iterator[Chunk],
    columns: Sequence[str],
    entity: str | None,
    start: int | None,
    end: int | None,
) -> Iterator[Chunk]:
    clock, timekeeper = clock_of(detector.stage), None
    for chunk in records:
        known = detector.reader.match(chunk)
        others = {name: name for name in chunk.names if name not in known.values()}
        chunk = chunk.renamed({name: known[name] for name in detector.reader.layout if name in known} | others)
        names = list(match_names(columns, chunk.names).values()) if chunk.sparse else None
        names = names or find_columns("by", columns, chunk.names, chunk.source)
        is_wanted = np.ones(len(chunk), bool)
        if start is not None or end is not None:
            clock = clock or Clock.fit(chunk, detector.time_column or "")
            timekeeper = timekeeper or Timekeeper(clock)
            chunk, written = chunk.read_sound(clock.read)
            times = timekeeper(chunk, written, owners_of(chunk, names)) if len(chunk) else written
            is_wanted = (times >= (-np.inf if start is None else start)) & (times < (np.inf if end is None else end))
        if entity is not None:
            is_wanted &= _are_of(entity, chunk, names)
        yield chunk.take(np.flatnonzero(is_wanted))


def _are_of(entity: str, chunk: Chunk, columns: Sequence[str]) -> np.ndarray:
    """The page names an entity with its secrets masked, but for those in the columns that were kept."""
    is_own, most = np.zeros(len(chunk), bool), len(columns) if has_mask(entity) else 0
    for hidden in (each for count in range(most + 1) for each in combinations(columns, count)):
        coded = owners_of(chunk.without_secrets(hidden), columns).dictionary_encode()
        is_named = np.array([entity_text(name) == entity for name in coded.dictionary.to_pylist()], bool)
        is_own |= is_named[coded.indices.to_numpy()]
    return is_own


main = keyword_command(run)
