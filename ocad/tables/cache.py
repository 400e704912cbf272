"""Parsed tables, kept as memory-mapped Arrow files in the user's cache folder."""

import hashlib
import json
import os
import platform
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import pyarrow as pa
from platformdirs import user_cache_path

from ocad.access import limits_of, narrow
from ocad.atomic import PARTIAL, replacing
from ocad.errors import InputError
from ocad.locks import file_lock
from ocad.version import __version__


def cache_folder() -> Path:
    return Path(os.environ.get("OCAD_CACHE") or user_cache_path("ocad")).expanduser()


class MappedBatches:
    """Maps the file anew for each batch, so that a pass over it never holds more than one in memory."""

    def __init__(self, path: Path, count: int) -> None:
        self.path, self._count = path, count

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: int) -> pa.RecordBatch:
        with pa.memory_map(str(self.path)) as file:
            return pa.ipc.open_file(file).get_batch(index)


Parser = Callable[[dict[str, Any]], Iterator[pa.RecordBatch]]


def cached(paths: Sequence[Path], recipe: str, parse: Parser) -> tuple[MappedBatches, dict[str, Any]]:
    """The batches that `parse` yields and the facts that it notes, from the cache while the sources are unchanged.

    Jobs that start together wait for the first one, or without locks each parse for themselves. The facts are
    written last and vouch for the batches.
    """
    folder = cache_folder() / "tables" / _digest([str(path.resolve()) for path in paths], recipe)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        _tidy(folder.parent)
        with file_lock(folder / "lock", wait=True) as is_alone:
            data = folder / f"{fingerprint(paths)}.arrow"
            if not (facts := _facts_of(data)):
                _remove_stale(data, is_alone)
                facts = _build(data, parse, paths)
    except OSError as error:
        raise InputError(
            f"The cache in {folder.parent} cannot be written: {error.strerror or error}.\n"
            "Free some space there, or set OCAD_CACHE to another folder."
        ) from None
    return MappedBatches(data, facts["batches"]), facts


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:20]


def fingerprint(paths: Sequence[Path]) -> str:
    """The change time shows an edit even when size and modification time were kept."""
    states = [path.stat() for path in paths]
    return _digest(__version__, [(state.st_size, state.st_mtime_ns, state.st_ctime_ns) for state in states])


def _facts_of(data: Path) -> dict[str, Any] | None:
    try:
        facts = json.loads(data.with_suffix(".json").read_text())
        state = data.stat()
    except (FileNotFoundError, PermissionError, ValueError):
        return None
    return facts if facts.get("written") == [state.st_size, state.st_mtime_ns] else None


def _tidy(cache: Path) -> None:
    """Drop the entries whose sources have changed or gone, and narrow the others to their sources as they are now.

    Another machine's may have sources that this one cannot see.
    """
    for record in cache.glob("*/*.json"):
        with suppress(OSError, ValueError):  # another job is at it
            facts = json.loads(record.read_text())
            sources = [Path(name) for name in facts.get("sources", ())]
            if sources and all(path.exists() for path in sources):
                is_outdated = fingerprint(sources) != record.stem
            else:
                is_outdated = facts.get("machine") in (None, platform.node())
            if is_outdated:
                record.with_suffix(".arrow").unlink(missing_ok=True)
                record.unlink()
            elif limits := [limit for path in sources for limit in limits_of(path)]:
                narrow(record.with_suffix(".arrow"), limits)
                narrow(record, limits)


def _remove_stale(data: Path, is_alone: bool) -> None:
    """What an older source or a killed job left. Without the lock, a partial file may be a live job's."""
    older = [path for path in data.parent.iterdir() if path.suffix in (".json", ".arrow") and path.stem != data.stem]
    for path in [*older, *(data.parent.glob(PARTIAL) if is_alone else ())]:
        path.unlink(missing_ok=True)


def _build(data: Path, parse: Parser, paths: Sequence[Path]) -> dict[str, Any]:
    facts: dict[str, Any] = {
        "batches": 0,
        "sources": [str(path.resolve()) for path in paths],
        "machine": platform.node(),
    }
    with replacing(data) as scratch, ExitStack() as stack:
        for batch in parse(facts):
            if not facts["batches"]:
                writer = stack.enter_context(pa.ipc.new_file(str(scratch), batch.schema))
            writer.write_batch(batch)
            facts["batches"] += 1
        if fingerprint(paths) != data.stem:
            raise InputError(f"{paths[0]} changed while it was read. Wait until it is complete.")
    facts["written"] = [data.stat().st_size, data.stat().st_mtime_ns]
    with replacing(data.with_suffix(".json")) as scratch:
        scratch.write_text(json.dumps(facts))
    return facts
