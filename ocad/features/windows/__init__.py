"""The stage that sums a log's records up, in a row for each entity and window of time."""

from ocad.features.windows.windows import WINDOW_START, OpenWindows, Windows

__all__ = ["WINDOW_START", "OpenWindows", "Windows"]
