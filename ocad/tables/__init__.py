"""Turn a user's file into typed columns, in chunks."""

from ocad.tables.chunk import Chunk, Role
from ocad.tables.files import find_files
from ocad.tables.options import ReadOptions
from ocad.tables.reader import read_chunks
from ocad.tables.table import Rows, Table, load_table

__all__ = ["Chunk", "ReadOptions", "Role", "Rows", "Table", "find_files", "load_table", "read_chunks"]
