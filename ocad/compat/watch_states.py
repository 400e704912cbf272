"""A watch's state of an earlier format as today's, and the output that an earlier watch has begun."""

import json
import re
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ocad.compat.inputs import upgraded_stage
from ocad.features.history import Roster, Sequences, hashes
from ocad.features.stage import RowKind

_AGAINST_USUAL = " against usual"
_FIELDS_OF_FACTS = {"start": "time", "window": "window", "places": "places", "late": "late"}
_FIELDS_OF_TOLD = {"value": "value", "usual": "usual", "reason": "name", "low": "low", "high": "high"}


def upgraded(frames: list[dict[str, Any]], version: int) -> list[dict[str, Any]]:
    if version < 3:
        _to_format_3(frames)
    if version < 4:
        _to_format_4(frames[0]["snapshot"])
    return frames


def _to_format_4(snapshot: dict[str, Any]) -> None:
    """Each entity's latest incident goes on, with no further notice. What adapting had learnt, it learns again."""
    from ocad.features.incidents import INCIDENT, QUIET
    from ocad.scoring.alerting import NOTICES

    latest: dict[str, tuple[int, int]] = {}  # each entity's step and incident
    for alerts in snapshot["casebook"]["alert_parts"] if snapshot["casebook"] else ():
        batch, length, numbers = alerts["batch"], alerts["grain"]["length"], []
        if "novelty" not in batch.schema.names:
            continue
        for alert in _by_window(batch, length) if length else batch.select(["entity", "row", "turn"]).to_pylist():
            last, number = latest.get(alert["entity"], (alert["turn"], alert["row"]))
            numbers.append(number if abs(alert["turn"] - last) <= QUIET + 1 else alert["row"])
            latest[alert["entity"]] = alert["turn"], numbers[-1]
        first = [name for name in batch.schema.names if name not in ("novelty", "urgency", "silenced")]
        batch = batch.append_column("incident", pa.array(numbers, pa.int64()))
        alerts["batch"] = batch.select([*first, "incident", "urgency", *{"silenced"}.intersection(batch.schema.names)])

    former, roster = snapshot.pop("notices")["incidents"], Roster()
    incidents, notices = np.zeros(len(former), INCIDENT), np.zeros(len(former), NOTICES)
    incidents["last"], incidents["alerts"], incidents["began"] = [each["last"] for _, each in former], 1, np.inf
    notices["incident"], notices["told"] = [latest.get(name, (0, 0))[1] for name, _ in former], np.inf
    if former:
        entities = Sequences(hashes(pa.array([name for name, _ in former])))
        roster.positions(entities, lambda rows: {"incidents": incidents[rows], "notices": notices[rows]})
    del snapshot["progress"]["adapted"]
    snapshot["progress"]["incidents"] = roster


def _by_window(alerts: pa.RecordBatch, length: int) -> list[dict[str, Any]]:
    steps = alerts["time"].fill_null(0).cast(pa.int64()).to_numpy() // length
    return list(pa.record_batch({"entity": alerts["entity"], "row": alerts["row"], "turn": steps}).to_pylist())


def _to_format_3(frames: list[dict[str, Any]]) -> None:
    files = max((frame["entries"].get("files", 0) for frame in frames), default=0)
    for at in range(files):  # at first, it did not hold what each file's earlier lines say about those to come
        frames[0]["entries"].setdefault(f"{at} earlier", [[], []])
    for frame in frames:
        if snapshot := frame.get("snapshot"):
            _upgrade_snapshot(snapshot)
        for chunk in frame["step"]["records"] if frame.get("step") else ():
            chunk["facts"] = {}


def lacking_columns(output: Path) -> list[str]:
    """A CSV or TSV file that a watch of release 0.4 began goes on without the column `late`."""
    if not output.is_file():
        return []
    with output.open("rb") as file:
        names = re.split(rb"[,\t]", file.readline().rstrip())
    return ["late"] if names[0] == b"row" and b"late" not in names else []


def _upgrade_snapshot(snapshot: dict[str, Any]) -> None:
    snapshot["stage"] = json.dumps(upgraded_stage(json.loads(snapshot["stage"])))
    state = snapshot["of_stage"] or {}
    if row := state.get("inner", state).get("last_row"):
        row["facts"] = _facts(row["facts"])
    if casebook := snapshot["casebook"]:
        for alerts in casebook["alert_parts"]:
            alerts["grain"], alerts["facts"] = _grain(**alerts.pop("keys")), _facts(alerts["facts"])
        casebook["measure_parts"] = [
            part.rename_columns([name.removesuffix(_AGAINST_USUAL) for name in part.schema.names])
            for part in casebook["measure_parts"]
        ]


def _grain(count: str | None, entity: list[str], length: int | None, is_timed: bool) -> dict[str, Any]:
    kinds = (RowKind.WINDOW, RowKind.ENTITY) if count else (RowKind.READING, RowKind.RECORD)
    return {"kind": kinds[0] if is_timed else kinds[1], "entity": entity, "length": length}


def _facts(pairs: list[tuple[str, pa.Array]]) -> dict[str, Any]:
    """They were all in one mapping, under names that said what each was."""
    facts: dict[str, Any] = {"before": [], "examples": [], "commonest": [], "records": []}
    told: dict[str, dict[str, pa.Array]] = {}
    for name, fact in pairs:
        part, _, feature = name.partition(" of ")
        if name in _FIELDS_OF_FACTS:
            facts[_FIELDS_OF_FACTS[name]] = fact
        elif name.startswith("described commonest "):
            facts["commonest"].append((name.removeprefix("described commonest "), fact))
        elif name.startswith("described "):
            facts["records"].append((name.split()[1], fact))
        elif part == "example":
            facts["examples"].append((feature, fact))
        elif part in _FIELDS_OF_TOLD:
            told.setdefault(feature.removesuffix(_AGAINST_USUAL), {})[_FIELDS_OF_TOLD[part]] = fact
        elif name.endswith(" before"):
            facts["before"].append((name.removesuffix(" before"), fact))
    return facts | {"told": list(told.items())}
