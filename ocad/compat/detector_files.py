"""What a detector file of an earlier format holds, as today's."""

from typing import Any

from torch import Tensor

from ocad.compat.former_graded import upgrade_network
from ocad.compat.inputs import upgraded_encoder, upgraded_stage
from ocad.scoring.scorer import SCORE_LIMIT
from ocad.tables.cells import unescaped


def upgrade(description: dict[str, Any], tensors: dict[str, Tensor], version: int) -> None:
    if version < 2:
        description["features"] = {"packets": {"jitter": description["origin"].pop("jitter")}}
    if version < 4:
        for column in description["encoder"]["columns"]:  # before format 3, Zeek's text was kept with its escapes
            column["spellings"] = [(unescaped(name), name) for name in column["categories"] if unescaped(name) != name]
    if version < 7:
        upgrade_network(description["network"], tensors)
    if "is_held_out" not in description:  # it came in the course of format 7, with the origin's seen groups
        description["is_held_out"], origin = True, description.get("origin", {})
        origin["seen"] = origin.get("settings", {}).get("seen") or []
    if version < 6:
        description["stage"] = upgraded_stage(description.pop("features"))
        description["encoder"] = upgraded_encoder(description["encoder"])
        for name in ("floor", "low_floor"):  # they came with formats 3 and 4
            if description.get(name) is None:
                description[name] = -SCORE_LIMIT
