"""`state=PATH`: an SQLite file, so that a kill or a full disk leaves it as it was before the step or after it.

It holds the place in the input, a snapshot of all that scoring remembers, and the steps since that snapshot. A step is
saved with its output before that is written. So a restart can finish the writing, and never has to take any back.
"""

import errno
import io
import pickle
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ocad.errors import InputError
from ocad.watch.step import Snapshot, Step

FORMAT_VERSION = 1
_APPLICATION = int.from_bytes(b"ocad")
_TABLES = (
    "CREATE TABLE entries (key TEXT PRIMARY KEY, value BLOB)",
    "CREATE TABLE memory (number INTEGER PRIMARY KEY, value BLOB)",  # the snapshot, and then each step
    f"PRAGMA application_id = {_APPLICATION}",
    f"PRAGMA user_version = {FORMAT_VERSION}",
)
_MOST_STEPS = 200
_OUR_PARTS = ("ocad.features.", "ocad.packets.", "ocad.scoring.", "ocad.triage.", "ocad.watch.step")
_OTHER_VALUES = {
    "builtins": {"set", "slice"},
    "collections": {"OrderedDict", "deque"},
    "numpy": {"dtype", "ndarray"},
    "numpy.core.multiarray": {"_reconstruct", "scalar"},
    "numpy._core.multiarray": {"_reconstruct", "scalar"},
    "numpy.core.numeric": {"_frombuffer"},
    "numpy._core.numeric": {"_frombuffer"},
    "ocad.tables.chunk": {"Chunk", "Role"},
    "pyarrow.lib": {
        *("_reconstruct_record_batch", "_reconstruct_table", "_restore_array", "chunked_array", "py_buffer"),
        *("decimal128", "dictionary", "duration", "field", "large_list", "list_", "map_", "schema", "struct"),
        *("time32", "time64", "timestamp", "type_for_alias"),
    },
}


class _ValuesOnly(pickle.Unpickler):
    """A state file can name arrays and the classes that hold ocad's state, but no code that would act."""

    def find_class(self, module: str, name: str) -> Any:
        if name in _OTHER_VALUES.get(module, ()):
            return super().find_class(module, name)
        if module.startswith(_OUR_PARTS) and name.isidentifier():
            found = super().find_class(module, name)
            if isinstance(found, type) and found.__module__ == module:
                return found
        raise pickle.UnpicklingError(f"it names {module}.{name}")


class StateFile:
    """It is locked for as long as it is open."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._snapshot_bytes = self._step_bytes = self._steps = 0
        with self._explained():
            self._base = sqlite3.connect(path, timeout=0, isolation_level=None)
            self._base.execute("PRAGMA locking_mode = EXCLUSIVE")
            self._check_kind()
            self._base.execute("PRAGMA page_size = 65536")
            self._base.execute("PRAGMA journal_mode = TRUNCATE")
            self._base.execute("PRAGMA secure_delete = OFF")
            with self._transaction():
                for statement in () if self._number("application_id") else _TABLES:
                    self._base.execute(statement)
            self.entries = {key: self._loaded(value) for key, value in self._base.execute("SELECT * FROM entries")}

    def close(self) -> None:
        self._base.close()

    def memory(self) -> Iterator[Any]:
        """The snapshot, and then the steps that have been taken since."""
        with self._explained():
            for (value,) in self._base.execute("SELECT value FROM memory ORDER BY number").fetchall():
                yield self._loaded(value)

    def save(self, entries: Mapping[str, Any], memory: Snapshot, step: Step | None = None) -> None:
        """A snapshot of `memory` is taken only when the steps outweigh it, so that it costs no more than they do."""
        changed = {key: value for key, value in entries.items() if self.entries.get(key, ...) != value}
        self._step_bytes += sum(chunk.batch.nbytes for chunk in step.records) if step else 0
        self._steps += 1
        takes_snapshot = step is None or self._step_bytes > self._snapshot_bytes or self._steps > _MOST_STEPS
        value = pickle.dumps(memory if takes_snapshot else step, protocol=5)
        if takes_snapshot:
            self._snapshot_bytes, self._step_bytes, self._steps = len(value), 0, 0
        with self._explained(), self._transaction():
            number = self._base.execute("INSERT INTO memory (value) VALUES (?)", [value]).lastrowid
            if takes_snapshot:  # in this order, SQLite need not copy the old one's pages to its journal
                self._base.execute("DELETE FROM memory WHERE number < ?", [number])
            self._base.executemany(
                "DELETE FROM entries WHERE key = ?", ([key] for key in self.entries.keys() - entries)
            )
            self._put(changed)
        self.entries = dict(entries)

    def note(self, entries: Mapping[str, Any]) -> None:
        with self._explained(), self._transaction():
            self._put(entries)
        self.entries |= entries

    def _put(self, entries: Mapping[str, Any]) -> None:
        rows = ((key, pickle.dumps(value, protocol=5)) for key, value in entries.items())
        self._base.executemany("REPLACE INTO entries VALUES (?, ?)", rows)

    def _number(self, name: str) -> int:
        return int(self._base.execute(f"PRAGMA {name}").fetchone()[0])

    def _check_kind(self) -> None:
        if self._number("application_id") != _APPLICATION and self._number("schema_version"):
            raise sqlite3.DatabaseError
        if self._number("user_version") > FORMAT_VERSION:
            raise InputError(f"state={self.path} was written by a newer ocad. Upgrade this one.")

    def _loaded(self, value: bytes) -> Any:
        try:
            return _ValuesOnly(io.BytesIO(value)).load()
        except (pickle.UnpicklingError, AttributeError, EOFError, ImportError, TypeError, ValueError) as error:
            raise InputError(f"state={self.path} cannot be read: {error}.\nRemove it to start anew.") from None

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        self._base.execute("BEGIN EXCLUSIVE")
        with self._base:
            yield

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
                raise InputError(f"state={self.path} is in use by another ocad-score. Stop that one first.") from None
            raise OSError(errno.ENOSPC, str(error), str(self.path)) from None
        except sqlite3.DatabaseError:
            raise InputError(
                f"state={self.path} is damaged, or is not ocad's. Name a new file, or remove it to start anew."
            ) from None
