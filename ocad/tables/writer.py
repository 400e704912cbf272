"""Write a table in batches, as CSV or Parquet, whole or not at all."""

import gzip
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from ocad.atomic import remove_abandoned, replacing
from ocad.errors import InputError, printable

STANDARD_OUTPUT = Path("-")
_CONTROL = r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]"
_NUMBER = r"^[+-]?(?:[\d.,]+(?:[eE][+-]?\d+)?|(?i:inf|infinity|nan))?$"


def inert(text: pa.Array) -> pa.Array:
    """Put an apostrophe before text that a spreadsheet would run as a formula, and spell out terminal codes."""
    if pc.any(pc.match_substring_regex(text, _CONTROL)).as_py():
        spelt = (cell and re.sub(_CONTROL, lambda code: printable(code[0]), cell) for cell in text.to_pylist())
        text = pa.array(spelt, pa.string())
    runs = pc.and_not(pc.match_substring_regex(text, r"^\s*[=+@-]|^[\t\r]"), pc.match_substring_regex(text, _NUMBER))
    return pc.if_else(runs, pc.binary_join_element_wise("'", text, ""), text)


def _cells(column: pa.Array, separator: str) -> pa.Array:
    """Floats get their shortest form that reads back exactly, and text gets quotes only where it needs them."""
    text = column.cast(pa.string()).fill_null("")
    if not pa.types.is_string(column.type):
        return text
    text = inert(text)
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
    return pc.if_else(pc.match_substring_regex(text, f'[{separator}"\r\n]'), quoted, text)


def _lines(batch: pa.RecordBatch, separator: str) -> bytes:
    rows = pc.binary_join_element_wise(*(_cells(column, separator) for column in batch.columns), separator)
    joined = pc.binary_join(pa.ListArray.from_arrays([0, len(rows)], rows), "\n")[0]
    return joined.as_buffer().to_pybytes() + b"\n" if len(rows) else b""


@contextmanager
def table_writer(path: Path) -> Iterator[Callable[[pa.RecordBatch], None]]:
    """The name decides the format: `.parquet`, `.tsv` or else CSV, `.gz` to compress text, and `-` for a pipe."""
    check_writable(path)
    with ExitStack() as stack:
        file: Any = sys.stdout.buffer
        if path != STANDARD_OUTPUT:
            # A pipe, a device or an open descriptor cannot be replaced.
            in_place = (path.exists() and not path.is_file()) or str(path).startswith(("/dev/fd/", "/dev/std"))
            remove_abandoned(path)
            file = stack.enter_context((path if in_place else stack.enter_context(replacing(path))).open("wb"))
        if path.suffix.lower() == ".gz":
            file = stack.enter_context(gzip.GzipFile(path.stem, "wb", 6, file))
        separator = "\t" if path.name.lower().endswith((".tsv", ".tsv.gz")) else ","
        started: list[Any] = []

        def write_text(batch: pa.RecordBatch) -> None:
            if not started:
                started.append(separator.join(_cells(pa.array(batch.schema.names), separator).to_pylist()) + "\n")
                file.write(started[0].encode())
            file.write(_lines(batch, separator))
            file.flush()

        def write_parquet(batch: pa.RecordBatch) -> None:
            from pyarrow import parquet

            if not started:
                started.append(stack.enter_context(parquet.ParquetWriter(file, batch.schema)))
            started[0].write_batch(batch)

        yield write_parquet if path.suffix.lower() in (".parquet", ".pq") else write_text


def check_writable(path: Path, table: bool = True) -> None:
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file to write.")
    if table and path.name.lower().endswith((".xlsx", ".xls", ".json", ".jsonl", ".npz", ".parquet.gz")):
        raise InputError(f"{path}: ocad writes .csv, .tsv, either of them as .gz, and .parquet.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror}.") from None
