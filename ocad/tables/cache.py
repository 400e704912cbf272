"""Parsed tables, kept as memory-mapped Arrow files in the user's cache folder, or in memory if they are small."""

import hashlib
import json
import os
import platform
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import asdict
from pathlib import Path

import pyarrow as pa
from platformdirs import user_cache_path
from pydantic import TypeAdapter

from ocad.access import limits_of, narrow
from ocad.atomic import PARTIAL, replacing, write_text
from ocad.errors import InputError
from ocad.locks import file_lock
from ocad.tables.files import STANDARD_INPUT
from ocad.tables.table import Table
from ocad.tables.types import Keep, Metadata
from ocad.version import __version__

CACHE_FROM_BYTES = 32 << 20
_MOST_PARSED = 3  # training rows, test rows and known anomalies

Parser = Callable[[Keep], Metadata]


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


class ParsedTables:
    """The last few tables that were too small for the cache on disk."""

    def __init__(self) -> None:
        self._tables: dict[str, Table] = {}

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Within this, `cached` looks here first."""
        token = _PARSED.set(self)
        try:
            yield
        finally:
            _PARSED.reset(token)

    def get(self, key: str, parse: Callable[[], Table]) -> Table:
        self._tables[key] = self._tables.pop(key) if key in self._tables else parse()
        self._tables = dict(list(self._tables.items())[-_MOST_PARSED:])
        return self._tables[key]


_PARSED: ContextVar[ParsedTables | None] = ContextVar("parsed", default=None)


def cached(paths: Sequence[Path], source: str, recipe: str, parse: Parser, always: bool) -> Table:
    """The table that `parse` makes of the files by this recipe, from a cache while they are unchanged."""

    def parse_into_memory() -> Table:
        batches: list[pa.RecordBatch] = []
        metadata = parse(batches.append)
        return Table(batches, source, **vars(metadata))

    if not all(path != STANDARD_INPUT and path.is_file() for path in paths):
        return parse_into_memory()
    if always or sum(path.stat().st_size for path in paths) >= CACHE_FROM_BYTES:
        data, metadata = _on_disk(paths, recipe, parse)
        return Table(MappedBatches(data, len(metadata.sizes)), source, **vars(metadata))
    if kept := _PARSED.get():
        return kept.get(repr((paths, recipe, _fingerprint(paths))), parse_into_memory)
    return parse_into_memory()


def _on_disk(paths: Sequence[Path], recipe: str, parse: Parser) -> tuple[Path, Metadata]:
    """Jobs that start together wait for the first one, or without locks each parse for themselves.

    The record in JSON is written last, and vouches for the batches.
    """
    folder = cache_folder() / "tables" / _digest([str(path.resolve()) for path in paths], recipe)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        _tidy(folder.parent)
        with file_lock(folder / "lock", wait=True) as is_alone:
            data = folder / f"{_fingerprint(paths)}.arrow"
            if metadata := _stored_metadata(data):
                return data, metadata
            _remove_stale(data, is_alone)
            return data, _build(data, parse, paths)
    except OSError as error:
        raise InputError(
            f"The cache in {folder.parent} cannot be written: {error.strerror or error}.\n"
            "Free some space there, or set OCAD_CACHE to another folder."
        ) from None


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:20]


def _fingerprint(paths: Sequence[Path]) -> str:
    """The change time shows an edit even when size and modification time were kept."""
    states = [path.stat() for path in paths]
    return _digest(__version__, [(state.st_size, state.st_mtime_ns, state.st_ctime_ns) for state in states])


def _stored_metadata(data: Path) -> Metadata | None:
    with suppress(FileNotFoundError, PermissionError, ValueError):
        record = json.loads(data.with_suffix(".json").read_text())
        state = data.stat()
        if record.get("written") == [state.st_size, state.st_mtime_ns]:
            return TypeAdapter(Metadata).validate_python(record)
    return None


def _tidy(cache: Path) -> None:
    """Drop the entries whose sources have changed or gone, and narrow the others to their sources as they are now.

    Another machine's may have sources that this one cannot see.
    """
    for record in cache.glob("*/*.json"):
        with suppress(OSError, ValueError):  # another job is at it
            stored = json.loads(record.read_text())
            sources = [Path(name) for name in stored.get("sources", ())]
            if sources and all(path.exists() for path in sources):
                is_outdated = _fingerprint(sources) != record.stem
            else:
                is_outdated = stored.get("machine") in (None, platform.node())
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


def _build(data: Path, parse: Parser, paths: Sequence[Path]) -> Metadata:
    with replacing(data) as scratch, ExitStack() as stack:
        writer = None

        def write(batch: pa.RecordBatch) -> None:
            nonlocal writer
            if writer is None:
                writer = stack.enter_context(pa.ipc.new_file(str(scratch), batch.schema))
            writer.write_batch(batch)

        metadata = parse(write)
        if _fingerprint(paths) != data.stem:
            raise InputError(f"{paths[0]} changed while it was read. Wait until it is complete.")
    origin = {"sources": [str(path.resolve()) for path in paths], "machine": platform.node()}
    written = [data.stat().st_size, data.stat().st_mtime_ns]
    write_text(data.with_suffix(".json"), json.dumps(asdict(metadata) | origin | {"written": written}))
    return metadata
