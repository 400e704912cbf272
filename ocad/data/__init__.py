"""One DataModule for each data set, on a base that hands out batches."""

from ocad.data.base import DataModule
from ocad.data.batches import Batch
from ocad.data.kitsune import Kitsune
from ocad.data.labelled import NORMAL, Labelled
from ocad.data.nsl_kdd import NslKdd
from ocad.data.suites import Adbench, OddBench
from ocad.data.table import UserTable
from ocad.data.wdbc import Wdbc

__all__ = ["NORMAL", "Adbench", "Batch", "DataModule", "Kitsune", "Labelled", "NslKdd", "OddBench", "UserTable", "Wdbc"]
