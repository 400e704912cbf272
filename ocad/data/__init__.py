"""One DataModule for each data set, on a base that owns splitting and batching."""

from ocad.data.base import DataModule
from ocad.data.batches import Batch
from ocad.data.labelled import NORMAL, Labelled

__all__ = ["NORMAL", "Batch", "DataModule", "Labelled"]
