"""Turn a user's file into typed columns, in chunks. `formats/` has the file formats, and `reader.py` is the way in."""

from typing import TYPE_CHECKING

from ocad.lazy import on_demand
from ocad.tables.chunk import Chunk, Role
from ocad.tables.files import find_files
from ocad.tables.options import ReadOptions
from ocad.tables.table import Rows, Table

if TYPE_CHECKING:
    from ocad.tables.reader import load_table, read_chunks

__all__ = ["Chunk", "ReadOptions", "Role", "Rows", "Table", "find_files", "load_table", "read_chunks"]
__getattr__ = on_demand(__name__, load_table="reader", read_chunks="reader")
