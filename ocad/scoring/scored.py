"""The scored table, in which scoring ends and from which triage starts."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa

from ocad.features.stage import Grain
from ocad.tables import Chunk
from ocad.tables.facts import Facts


@dataclass(frozen=True)
class Scored:
    """Some rows of it. `batch` has these columns, and any that triage adds:

    `row`, `source`, `line`, `places`: the row's key, and where its records are.
    `fingerprint`: of its values.
    `entity`: one text for all rows of a group.
    `time`: in microseconds, where it was asked for and can be read.
    `score`, `p_value`, `surprise`, `anomaly`.
    `turn`, `incident`, `urgency`: for rows with a time. The first is their number among their entity's.
    """

    batch: pa.RecordBatch
    cells: Mapping[str, pa.Array]
    """The input's columns that are shown beside those, with their secrets masked."""
    grain: Grain
    values: np.ndarray
    """(columns, rows), as `Encoder.read` returns them."""
    texts: Mapping[tuple[int, int], str]
    """What a flagged row's number does not tell, by `row` and column: a new category, a port or a stray."""
    facts: Facts
    """Those of the stage with which reasons tell of its features. Whoever shows their text masks it."""
    explain: Callable[["Scored", int], dict[str, pa.Array]]
    """Gives so many reasons for each alert. They are costly, so they are worked out only for rows that are shown."""
    input: Chunk | None = None
    """The rows with all their columns. A selection does not hold on to them."""
    firsts: pa.RecordBatch | None = None
    """Those that these rows add to the list, if one is kept. Nor does a selection hold on to these."""

    def __len__(self) -> int:
        return self.batch.num_rows

    def __contains__(self, name: str) -> bool:
        return name in self.batch.schema.names

    def __getitem__(self, name: str) -> np.ndarray:
        return np.asarray(self.batch[name].to_numpy(zero_copy_only=False))

    def take(self, rows: np.ndarray) -> Self:
        batch, cells = self.batch.take(rows), {name: column.take(rows) for name, column in self.cells.items()}
        left = set(batch["row"].to_pylist()) if self.texts else set()
        texts = {cell: text for cell, text in self.texts.items() if cell[0] in left}
        facts = self.facts.map(lambda fact: fact.take(rows))
        values = self.values[:, rows]
        return replace(self, batch=batch, cells=cells, values=values, texts=texts, facts=facts, input=None, firsts=None)

    def alerts(self) -> Self:
        return self.take(np.flatnonzero(self["anomaly"]))

    def with_columns(self, columns: Mapping[str, Any]) -> Self:
        present = dict(zip(self.batch.schema.names, self.batch.columns, strict=True))
        return replace(self, batch=pa.record_batch(present | dict(columns)))

    @staticmethod
    def joined(parts: Sequence["Scored"]) -> "Scored":
        return replace(
            parts[0],
            batch=pa.concat_batches([part.batch for part in parts]),
            cells={name: pa.concat_arrays([part.cells[name] for part in parts]) for name in parts[0].cells},
            values=np.hstack([part.values for part in parts]),
            texts={cell: text for part in parts for cell, text in part.texts.items()},
            facts=Facts.joined([part.facts for part in parts], list(map(len, parts))),
        )
