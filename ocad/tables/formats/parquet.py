"""Parquet, a batch of rows at a time."""

from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa

from ocad.errors import InputError
from ocad.tables.chunk import Chunk
from ocad.tables.memory import flat
from ocad.tables.names import check_width, unique_names
from ocad.tables.options import CHUNK_CELLS, ReadOptions


def parquet_chunks(file: BinaryIO, source: str, options: ReadOptions) -> Iterator[Chunk]:
    from pyarrow import parquet

    try:
        reader = parquet.ParquetFile(file)
        names = unique_names(flat(reader.schema_arrow.empty_table()).column_names)
        check_width(len(names), source)
        first = 1
        for batch in reader.iter_batches(max(1, CHUNK_CELLS // _values_in_a_row(reader.metadata))):
            columns = [column.combine_chunks() for column in flat(pa.table(batch)).columns]
            yield Chunk(pa.record_batch(columns, names=names), source, first + np.arange(batch.num_rows), "row")
            first += batch.num_rows
    except (pa.ArrowException, OSError):
        raise InputError(f"{source} is a Parquet file that is cut off or damaged. Fetch or export it again.") from None


def _values_in_a_row(metadata: Any) -> int:
    """On average in the first group of rows. A vector is one column, and may have thousands."""
    if not metadata.num_row_groups:
        return 1
    group = metadata.row_group(0)
    values = sum(group.column(position).num_values for position in range(group.num_columns))
    return int(max(values // max(group.num_rows, 1), metadata.num_columns, 1))
