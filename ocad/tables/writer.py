"""Write a table in batches, as CSV, JSON Lines or Parquet, whole or not at all."""

import gzip
import json
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from ocad.access import narrow
from ocad.atomic import remove_abandoned, replacing
from ocad.errors import InputError, printable

STANDARD_OUTPUT = Path("-")
_PARQUET = (".parquet", ".pq")
_CONTROL = r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]"
_NUMBER = r"^[+-]?(?:[\d.,]+(?:[eE][+-]?\d+)?|(?i:inf|infinity|nan))?$"
# A spreadsheet may split at other marks than the file's own, and then starts a cell within one of ours.
_INNER_START = r"([;\t\r\n%s]\"*)( *[=@]|[+-][0-9.,]*[^0-9.,;])"
_NEEDS_CARE = r"^\s*[=+@-]|[,;\"\x00-\x1f\x7f-\x9f]"


def inert(text: pa.Array, separator: str = ",") -> pa.Array:
    """Put an apostrophe before text that a spreadsheet would run as a formula, and spell out terminal codes."""
    if pc.any(pc.match_substring_regex(text, _CONTROL)).as_py():
        spelt = (cell and re.sub(_CONTROL, lambda code: printable(code[0]), cell) for cell in text.to_pylist())
        text = pa.array(spelt, pa.string())
    text = pc.replace_substring_regex(text, _INNER_START % ("" if separator == "," else ","), r"\1'\2")
    runs = pc.and_not(pc.match_substring_regex(text, r"^\s*[=+@-]|^[\t\r]"), pc.match_substring_regex(text, _NUMBER))
    return pc.if_else(runs, pc.binary_join_element_wise("'", text, ""), text)


def _cells(column: pa.Array, separator: str) -> pa.Array:
    """Floats get their shortest form that reads back exactly, and text gets quotes only where it needs them."""
    text = column.cast(pa.string()).fill_null("")
    if not pa.types.is_string(column.type) or not pc.match_substring_regex(text, _NEEDS_CARE).true_count:
        return text
    text = inert(text, separator)
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
    return pc.if_else(pc.match_substring_regex(text, '[,;"\t\r\n]'), quoted, text)


@dataclass(frozen=True)
class TextForm:
    separator: str | None
    """None for JSON Lines. Those are ASCII, so that no character of a log can break a line or steer a terminal."""

    def header(self, batch: pa.RecordBatch) -> bytes:
        if not self.separator:
            return b""
        return (self.separator.join(_cells(pa.array(batch.schema.names), self.separator).to_pylist()) + "\n").encode()

    def rows(self, batch: pa.RecordBatch) -> pa.Array:
        if not self.separator:
            return pa.array(map(json.dumps, batch.to_pylist()), pa.string())
        cells = (_cells(column, self.separator) for column in batch.columns)
        return pc.binary_join_element_wise(*cells, self.separator)

    def lines(self, batch: pa.RecordBatch) -> bytes:
        if not len(batch):
            return b""
        joined = pc.binary_join(pa.ListArray.from_arrays([0, len(batch)], self.rows(batch)), "\n")[0]
        return bytes(joined.as_buffer().to_pybytes() + b"\n")


def text_form(path: Path) -> TextForm:
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    return TextForm(None if suffix == ".jsonl" else "\t" if suffix == ".tsv" else ",")


def is_read_when_closed(path: Path) -> bool:
    return path.suffix.lower() in (".gz", *_PARQUET)


@contextmanager
def table_writer(path: Path) -> Iterator[Callable[[pa.RecordBatch], None]]:
    """The name decides the format: `.parquet`, `.jsonl`, `.tsv` or else CSV, `.gz` to compress, and `-` for a pipe."""
    check_writable(path)
    with ExitStack() as stack:
        if path == STANDARD_OUTPUT:
            file: Any = sys.stdout.buffer
        else:
            remove_abandoned(path)
            target = path if is_stream(path) else stack.enter_context(replacing(path))
            file = stack.enter_context(target.open("wb"))
        if path.suffix.lower() == ".gz":
            file = stack.enter_context(gzip.GzipFile(path.stem, "wb", 6, file))
        form = text_form(path)
        started: list[Any] = []

        def write_text(batch: pa.RecordBatch) -> None:
            if not started:
                started.append(file.write(form.header(batch)))
            file.write(form.lines(batch))
            file.flush()

        def write_parquet(batch: pa.RecordBatch) -> None:
            from pyarrow import parquet

            if not started:
                started.append(stack.enter_context(parquet.ParquetWriter(file, batch.schema)))
            started[0].write_batch(batch)

        def write(batch: pa.RecordBatch) -> None:
            if is_stream(path):  # the shell may have sent it to a file
                narrow(path)
            (write_parquet if path.name.lower().removesuffix(".gz").endswith(_PARQUET) else write_text)(batch)

        yield write


def is_stream(path: Path) -> bool:
    """A pipe, a device or an open descriptor cannot be replaced, and its reader sees each batch as it is written."""
    is_special = os.path.exists(path) and not (path.is_file() or path.is_dir())  # noqa: PTH110 - Path raises if barred
    return path == STANDARD_OUTPUT or is_special or str(path).startswith(("/dev/fd/", "/dev/std"))


def check_writable(path: Path, table: bool = True) -> None:
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file to write.")
    if table and path.name.lower().endswith((".xlsx", ".xls", ".json", ".npz", ".parquet.gz")):
        raise InputError(f"{path}: ocad writes .csv, .tsv, .jsonl, any of them as .gz, and .parquet.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror}.") from None
