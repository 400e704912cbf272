"""The trained thing: an encoder, a network and a calibration."""

from ocad.detector.calibration import Calibration
from ocad.detector.detector import Detector, Origin

__all__ = ["Calibration", "Detector", "Origin"]
