"""Detector files of earlier formats."""

from typing import Any

from ocad.compat import two_views  # noqa: F401 - importing a network makes its kind known


def upgrade(description: dict[str, Any], version: int) -> None:
    if version < 2:
        description["features"] = {"packets": {"jitter": description["origin"].pop("jitter")}}
    if version < 3:
        description["floor"] = None
