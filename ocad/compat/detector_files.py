"""Detector files of earlier formats."""

from typing import Any

from ocad.compat import two_views  # noqa: F401 - importing a network makes its kind known
from ocad.tables.cells import unescaped


def upgrade(description: dict[str, Any], version: int) -> None:
    if version < 2:
        description["features"] = {"packets": {"jitter": description["origin"].pop("jitter")}}
    if version < 3:
        description["floor"] = None
    if version < 4:
        description["low_floor"] = None
        for column in description["encoder"]["columns"]:  # before format 3, Zeek's text was kept with its escapes
            column["spellings"] = [(unescaped(name), name) for name in column["categories"] if unescaped(name) != name]
