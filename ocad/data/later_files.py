"""Test rows and known anomalies, which must be read as the training table was."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ocad.encoding import Encoder
from ocad.features.stage import Stage
from ocad.tables import Chunk, ReadOptions, Table, load_table
from ocad.tables.names import match_names


def load_like_training(
    paths: Sequence[Path], options: ReadOptions, encoder: Encoder, stage: Stage, labels: Sequence[str]
) -> Table:
    """The needed columns under their training names, and the `labels` under the names that the user gave.

    These are still records, since their labels must be read before a stage makes its rows.
    """
    reader = stage.reader(encoder)

    def renamed(chunk: Chunk) -> Chunk:
        found = reader.match(chunk)
        by_layout = {name: found[known] for name, known in match_names(labels, found).items()}
        by_header = match_names(labels, chunk.names) if chunk.has_header else {}
        needed = {name: found[name] for name in reader.names}
        return replace(chunk.renamed(needed | by_layout | by_header), has_header=True)

    return load_table(
        paths,
        replace(options, usual_decimal=encoder.decimal),
        text=[name for name in (*reader.names, *labels) if name not in reader.units],
        numeric=list(reader.units),
        units=reader.units,
        stage=stage.before_summing(),
        prepare=renamed,
        variant=repr(list(reader.layout)),
    )
