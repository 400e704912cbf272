"""A watch's state of format 1, which was an SQLite file of pickles, as the frames of format 2.

No class that a pickle names is imported. Each is read as a plain dictionary of its attributes.
"""

import importlib
import io
import json
import math
import pickle
import sqlite3
import statistics
from collections.abc import Callable, Mapping
from contextlib import closing
from functools import cache
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ocad.errors import InputError
from ocad.features.windows.watermark import Closed, Lateness, Watermark, clock_at, our_time
from ocad.masking import masked, masked_cells

MAGIC = b"SQLite format 3\0"
_APPLICATION = int.from_bytes(b"ocad")
_VALUES = {
    "builtins": {"set", "slice"},
    "collections": {"OrderedDict", "deque"},
    "numpy": {"dtype", "ndarray"},
    "numpy.core.multiarray": {"_reconstruct", "scalar"},
    "numpy._core.multiarray": {"_reconstruct", "scalar"},
    "numpy.core.numeric": {"_frombuffer"},
    "numpy._core.numeric": {"_frombuffer"},
    "pyarrow.lib": {
        *("_reconstruct_record_batch", "_reconstruct_table", "_restore_array", "chunked_array", "py_buffer"),
        *("decimal128", "dictionary", "duration", "field", "large_list", "list_", "map_", "schema", "struct"),
        *("time32", "time64", "timestamp", "type_for_alias"),
    },
}
_DERIVED = {
    "Chunk": ("names", "_categories"),
    "Memory": ("_limit",),
    "Sample": ("_size",),
    "Casebook": ("_cases",),
    "Timekeeper": ("_last_year",),
    "Windows": ("names",),
    "Text": ("_counts",),
}
_RENAMED = {"_alerts": "alert_parts", "_rows": "row_parts", "_measures": "measure_parts", "_slots": "rows"}
_HABITS = ("entities", "habits", "activity", "peaks", "peak_deviations")
_KEPT_RECORDS, _VOTERS, _LATEST_RECORDS, _LEAP = 4096, 9, 9, 4


class Pickled:
    """Stands for an object of one of ocad's classes, whose name is `kind`."""

    kind: ClassVar[str]
    arguments: tuple[Any, ...]
    attributes: dict[str, Any]

    def __new__(cls, *arguments: Any) -> Self:
        made = super().__new__(cls)
        made.arguments, made.attributes = arguments, {}
        return made

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        derived = _DERIVED.get(self.kind, ())
        self.attributes = {
            _RENAMED.get(name, name.removeprefix("_")): value
            for name, value in attributes.items()
            if name not in derived
        }


@cache
def _stand_in(name: str) -> type[Pickled]:
    return type(name, (Pickled,), {"kind": name})


class ValuesOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if name in _VALUES.get(module, ()):
            return getattr(importlib.import_module(module), name)
        if module.startswith("ocad."):
            return _stand_in(name)
        raise pickle.UnpicklingError(f"it names {module}.{name}")


def converted(path: Path, damaged: Callable[[str], InputError]) -> list[dict[str, Any]]:
    """Its clock was the time for which the watch had run. The file's own time ties that to the wall clock."""
    try:
        saved_at = path.stat().st_mtime_ns // 1000
        entries, memory = _contents(path)
        if not memory:  # the watch was stopped before it had read anything
            return []
        snapshot, *steps = memory
        shift = saved_at - memory[-1].attributes["now"]
        entries |= {"has_begun": True, "set_aside": []}
        first = {"entries": entries, "removed": [], "snapshot": _snapshot(snapshot, shift, saved_at)}
        later = [_plain(step) | {"now": step.attributes["now"] + shift} for step in steps]
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
            raise InputError(f"state={path} is in use by another ocad-score. Stop that one first.") from None
        raise damaged(str(error)) from None
    except InputError:
        raise
    except (pickle.UnpicklingError, AttributeError, EOFError, LookupError, MemoryError, TypeError, ValueError) as error:
        raise damaged(f"it cannot be read ({error})") from None
    return [first, *({"entries": {}, "removed": [], "step": step} for step in later)]


def _contents(path: Path) -> tuple[dict[str, Any], list[Pickled]]:
    """SQLite first undoes a save that a kill cut short, after which its journal is of no use."""
    with closing(sqlite3.connect(path, timeout=0)) as base:
        if base.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION:
            raise InputError(f"state={path} is damaged, or is not ocad's. Name another file.")
        entries = {key: _loaded(value) for key, value in base.execute("SELECT * FROM entries")}
        memory = [_loaded(value) for (value,) in base.execute("SELECT value FROM memory ORDER BY number")]
    Path(f"{path}-journal").unlink(missing_ok=True)
    return entries, memory


def _loaded(value: bytes) -> Any:
    return ValuesOnly(io.BytesIO(value)).load()


def _snapshot(snapshot: Pickled, shift: int, saved_at: int) -> dict[str, Any]:
    parts = dict(snapshot.attributes)
    stage, of_stage, now = parts.pop("stage"), parts.pop("of_stage"), parts.pop("now")
    others = {name: _plain(part) for name, part in parts.items()}
    if others["casebook"]:
        _mask_secrets(others["casebook"])
    of_stage = _of_stage(of_stage, shift, saved_at)
    return others | {"stage": json.dumps(_stage(stage)), "of_stage": of_stage, "now": now + shift}


def _mask_secrets(casebook: dict[str, Any]) -> None:
    """The page shows its alerts as they are stored. An entity's name is made of their cells."""
    masks: dict[str, str] = {}
    for alerts in casebook["alert_parts"]:
        alerts["texts"] = [[cell, masked(text)] for cell, text in alerts["texts"]]
        for pair in alerts["cells"]:
            name, cells = pair
            if pa.types.is_string(cells.type):
                pair[1] = masked_cells(cells, name)
                both = zip(cells.to_pylist(), pair[1].to_pylist(), strict=True)
                masks |= {cell.strip(): mask.strip() for cell, mask in both if cell != mask}

    def renamed(rows: pa.RecordBatch) -> pa.RecordBatch:
        names = ("\0".join(masks.get(cell, cell) for cell in name.split("\0")) for name in rows["entity"].to_pylist())
        return rows.set_column(rows.schema.get_field_index("entity"), "entity", pa.array(names, pa.string()))

    for alerts in casebook["alert_parts"]:
        alerts["batch"] = renamed(alerts["batch"])
    for parts in ("row_parts", "measure_parts"):
        casebook[parts] = list(map(renamed, casebook[parts]))


def _plain(value: Any, mapping: Callable[[list[Any]], Any] = list) -> Any:
    if isinstance(value, Pickled):
        if value.kind in ("Role", "Backlog"):
            return value.arguments[0]
        if value.kind == "Habit":
            return _plain(value.arguments)
        return {name: _plain(each, mapping) for name, each in value.attributes.items()}
    if isinstance(value, Mapping):
        return mapping([[_plain(key), _plain(each, mapping)] for key, each in value.items()])
    if isinstance(value, list | tuple | set):
        return [_plain(each, mapping) for each in value]
    return value.item() if isinstance(value, np.generic) else value


def _stage(stage: Pickled) -> dict[str, Any]:
    """As a detector file of format 4 holds it."""
    if stage.kind != "Context":
        return {{"Windows": "windows", "Records": "records"}.get(stage.kind, "packets"): _plain(stage, dict)}
    habits = stage.attributes["habits"].attributes
    context = {name: stage.attributes[name] for name in ("levels", "counts", "watched")}
    return _stage(stage.attributes["inner"]) | {"context": context | {name: _plain(habits[name]) for name in _HABITS}}


def _of_stage(state: Pickled | None, shift: int, saved_at: int) -> Any:
    if state is None or state.kind == "Order":
        return _plain(state)
    parts = dict(state.attributes)
    if state.kind == "Histories":
        return {"inner": _of_stage(parts["inner"], shift, saved_at), "memories": _plain(parts["memories"])}
    if state.kind == "Streams":
        extractor = _plain(parts["extractor"]) or {}
        times = {name: extractor.get(name, -math.inf) for name in ("start", "latest")}
        return {"slots": extractor.get("tables", []), "statistics": extractor.get("states", []), **times}
    closing, silences = parts.pop("closing").attributes, _plain(parts.pop("silences"))
    done = silences["done"]
    heard = [[name, {"last": last, "settled": settled, "done": done}] for name, (last, settled) in silences["heard"]]
    return {name: _plain(part) for name, part in parts.items()} | {
        "watermark": FormerWatermark.of(closing, shift, saved_at),
        "silences": {"heard": heard, "excused": silences["excused"], "done": done},
        "late_records": closing["late_records"],
    }


class FormerWatermark(Watermark):
    """The steps in a state of format 1 have written their rows. Replayed, they must close the very same windows.

    So up to the time `until`, it closes windows by the rule of that format. It is stored as any other watermark.
    """

    until: int
    owners: pa.Array
    leads: np.ndarray
    came: np.ndarray

    @classmethod
    def of(cls, closing: Mapping[str, Any], shift: int, until: int) -> Self:
        """`shift` is by how much the clock of `closing` is behind ours."""
        made = cls(closing["length"], closing["wait"], first_open=closing["first_open"])
        made.until, made.owners = until, closing["owners"]
        made.leads, made.came = closing["leads"] - shift, closing["came"] + shift
        for now in np.unique(made.came).tolist():
            with clock_at(now):
                Watermark.see(made, made.leads[made.came == now] + now, made.owners.filter(made.came == now))
        made.lateness = Lateness()  # it is not known which windows were open when those came
        return made

    def see(self, times: np.ndarray, owners: pa.Array) -> None:
        super().see(times, owners)
        now, latest = our_time(), slice(-_KEPT_RECORDS, None)
        self.owners = pa.concat_arrays([self.owners, owners[latest]])[latest]
        self.leads = np.r_[self.leads, times[latest] - now][latest]
        self.came = np.r_[self.came, np.full(len(times[latest]), now)][latest]

    def moved_on(self, are_expected: Callable[[pa.Array], np.ndarray]) -> Closed | None:
        if our_time() > self.until or not len(self.leads):
            return super().moved_on(are_expected)
        self.lateness = Lateness()
        before, self.first_open = self.first_open, (our_time() + self._former_lead() - self.wait) // self.length
        return None if self.first_open == before else Closed(self.first_open, {}, [])

    def _former_lead(self) -> int:
        span, owners = self.length + self.wait, self.owners.dictionary_encode().indices.to_numpy()
        is_recent = self.came >= min(our_time() - span, self.came[-1])
        first = max(int(is_recent.argmax()), self._after_leap(owners, _LEAP * span))
        owners, leads = owners[first:], self.leads[first:]
        voters = pc.unique(owners[::-1])[:_VOTERS].to_pylist()
        return statistics.median_low(_highest_credible(leads[owners == voter], span) for voter in voters)

    def _after_leap(self, owners: np.ndarray, leap: int) -> int:
        own, is_behind = np.flatnonzero(owners == owners[-1]), self.leads < self.leads[-1] - leap
        if len(own) == 1:
            own = np.arange(len(owners))
        behind = np.flatnonzero(is_behind[own])
        return int(own[behind[-1] + 1]) if len(behind) else 0


def _highest_credible(leads: np.ndarray, span: int) -> int:
    usual = max(statistics.median_low(leads[-_LATEST_RECORDS:].tolist()), leads[-1])
    return int(leads[leads <= usual + 2 * span].max())
