"""A stage and an encoder as they were spelt up to detector format 5, in checkpoints and a watch's state too.

Up to format 4 they may hold secrets. These are masked in a way that changes no score.
"""

from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

from ocad.encoding.stored import encoder_from_json, encoder_to_json
from ocad.features.pseudonyms import without_secret_entities
from ocad.features.stored import STORED, stage_from_json, stage_to_json
from ocad.features.windows.summaries import safe_to_store
from ocad.tables.options import Conventions

CONVENTIONS_UP_TO_FORMAT_4 = Conventions(
    code_pages=("cp1252",), opens_lists=False, expands_repeats=False, reads_free_numbers=False, surveys_keys=False
)
_SHARE = "share of "

STORED["context"] = "ocad.compat.former_context:Context"


def upgraded_stage(stored: Mapping[str, Any]) -> dict[str, Any]:
    if windows := stored.get("windows"):
        entity = [windows["entity"]] if isinstance(windows["entity"], str) else windows["entity"] or []
        summaries = list(map(_masked_summary, windows["summaries"]))
        inner = windows | {"kind": "windows", "entity": entity, "summaries": summaries}
    elif records := stored.get("records"):
        inner = records | {"kind": "records", "columns": records["features"]}
    else:
        return stored["packets"] | {"kind": "packets"}
    if not (context := stored.get("context")):
        return inner
    stage = stage_from_json(context | {"kind": "context", "inner": inner, "habits": context})
    return stage_to_json(without_secret_entities(stage))


def upgraded_encoder(stored: Mapping[str, Any]) -> dict[str, Any]:
    shape = stored.get("shape", {"conventions": asdict(CONVENTIONS_UP_TO_FORMAT_4)})
    changed = {
        "columns": [column | {"name": _masked_name(column["name"])} for column in stored["columns"]],
        "roles": {_masked_name(name): role for name, role in stored["roles"]},
        "remembered": stored.get("remembered", {}) | {"shape": shape},
    }
    encoder = encoder_from_json({**stored, **changed})
    return encoder_to_json(replace(encoder, columns=tuple(column.without_secrets() for column in encoder.columns)))


def upgraded_checkpoint(stored: dict[str, Any]) -> dict[str, Any]:
    """Of a checkpoint's entry `ocad`."""
    if "stage" in stored:
        return stored
    return stored | {"stage": upgraded_stage(stored), "encoder": upgraded_encoder(stored["encoder"])}


def _masked_summary(summary: dict[str, Any]) -> dict[str, Any]:
    column = summary["column"]
    return summary | {key: [safe_to_store(each, column) for each in summary[key]] for key in ("common", "usual")}


def _masked_name(feature: str) -> str:
    """That of a share holds its category."""
    column, equals, category = feature.removeprefix(_SHARE).partition("=")
    return f"{_SHARE}{column}={safe_to_store(category, column)}" if equals and feature.startswith(_SHARE) else feature
