"""`Detector`, its file, and its passes over a user's input."""

from ocad.detector.detector import Detector, Origin

__all__ = ["Detector", "Origin"]
