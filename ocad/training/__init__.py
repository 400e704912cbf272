"""The one `fit` that the commands and the scikit-learn class share."""

from ocad.training.fitting import Fitted, fit
from ocad.training.loop import Loop

__all__ = ["Fitted", "Loop", "fit"]
