"""Test rows and known anomalies, which must be read as the training table was."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from ocad.encoding import Encoder
from ocad.features.stage import Reader, Stage
from ocad.tables import Chunk, ReadOptions, Table, load_table
from ocad.tables.finishing import read_memory
from ocad.tables.memory import in_chunks
from ocad.tables.names import match_names
from ocad.tables.typed import Asked


def load_like_training(
    paths: Sequence[Path], options: ReadOptions, encoder: Encoder, stage: Stage, labels: Sequence[str]
) -> Table:
    """The needed columns under their training names, and the `labels` under the names that the user gave.

    These are still records, since their labels must be read before a stage makes its rows.
    """
    reader = stage.reader(encoder)
    return load_table(
        paths,
        encoder.like_training(options, reader.layout),
        text=_text_columns(reader, labels),
        numeric=list(reader.units),
        units=reader.units,
        stage=stage.before_summing(),
        prepare=partial(_renamed, reader, labels),
        variant=repr(list(reader.layout)),
    )


def take_like_training(
    rows: Any, source: str, options: ReadOptions, encoder: Encoder, stage: Stage, labels: Sequence[str]
) -> Table:
    """The same for rows in memory."""
    reader = stage.reader(encoder)
    whole = read_memory(rows, source, encoder.like_training(options, reader.layout))
    chunks = (_renamed(reader, labels, chunk) for chunk in in_chunks(whole))
    return Table.of_chunks(chunks, source, Asked(_text_columns(reader, labels), list(reader.units), reader.units))


def _text_columns(reader: Reader, labels: Sequence[str]) -> list[str]:
    return [name for name in (*reader.names, *labels) if name not in reader.units]


def _renamed(reader: Reader, labels: Sequence[str], chunk: Chunk) -> Chunk:
    found = reader.match(chunk)
    by_layout = {name: found[known] for name, known in match_names(labels, found).items()}
    by_header = match_names(labels, chunk.names) if chunk.has_header else {}
    needed = {name: found[name] for name in reader.names}
    return replace(chunk.renamed(needed | by_layout | by_header), has_header=True)
