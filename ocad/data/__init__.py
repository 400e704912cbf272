"""The data sets, each a DataModule. `base/` has what they share, and `table/` is a user's own."""

from typing import TYPE_CHECKING

from ocad.data.base.batches import Batch
from ocad.data.base.labelled import NORMAL, Labelled
from ocad.data.base.module import DataModule
from ocad.lazy import on_demand

if TYPE_CHECKING:
    from ocad.data.kitsune import Kitsune
    from ocad.data.nsl_kdd import NslKdd
    from ocad.data.suites import Adbench, AdbenchVectors, OddBench, OvrBench
    from ocad.data.table import UserTable
    from ocad.data.wdbc import Wdbc

__all__ = [
    "NORMAL",
    "Adbench",
    "AdbenchVectors",
    "Batch",
    "DataModule",
    "Kitsune",
    "Labelled",
    "NslKdd",
    "OddBench",
    "OvrBench",
    "UserTable",
    "Wdbc",
]
__getattr__ = on_demand(
    __name__,
    Adbench="suites",
    AdbenchVectors="suites",
    OvrBench="suites",
    Kitsune="kitsune",
    NslKdd="nsl_kdd",
    OddBench="suites",
    UserTable="table",
    Wdbc="wdbc",
)
