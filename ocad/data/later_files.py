"""Test rows and known anomalies, which must be read as the training table was."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from ocad.encoding import Encoder
from ocad.features.packets import header_records
from ocad.features.stage import Stage
from ocad.tables import Chunk, ReadOptions, Table, load_table
from ocad.tables.names import match_names


@dataclass(frozen=True)
class LikeTraining:
    encoder: Encoder
    stage: Stage
    labels: Sequence[str]
    """The label and the group, as the user named them."""

    def load(self, paths: Sequence[Path], options: ReadOptions) -> Table:
        """With windows these are still records, since their labels must be read first."""
        options = replace(options, usual_decimal=self.encoder.decimal)
        load = partial(load_table, paths, options, prepare=self._renamed)
        if windows := self.stage.windows:
            units = {summary.column: summary.unit for summary in windows.summaries if summary.is_numeric}
            text = [name for name in (*windows.columns, *self.labels) if name not in units]
            return load(text=text, numeric=list(units), units=units, stage=header_records, variant=repr(windows))
        numeric = [column.name for column in self.encoder.columns if column.is_scalar]
        text = [name for name in (*self.encoder.roles, *self.labels) if name not in numeric]
        units = {column.name: column.notation for column in self.encoder.columns}
        return load(text=text, numeric=numeric, units=units, stage=self.stage, variant=repr(list(self.encoder.roles)))

    def _renamed(self, chunk: Chunk) -> Chunk:
        """The features under their training names, and the labels under the names that the user gave."""
        windows = self.stage.windows
        found = (windows or self.encoder).match(chunk)
        needed = windows.columns if windows else self.encoder.names
        labels = match_names(self.labels, chunk.names) if chunk.has_header else {}
        labels = {name: found[known] for name, known in match_names(self.labels, found).items()} | labels
        return replace(chunk.renamed({name: found[name] for name in needed} | labels), has_header=True)
