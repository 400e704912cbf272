"""What a page says of a window's records: whom they mostly go to, and a few of them as they were."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from ocad.features.groups import Groups
from ocad.features.stage import DESCRIBED
from ocad.features.summaries import ColumnSummary

EXAMPLES = tuple(f"{DESCRIBED}{which} record" for which in ("first", "middle", "last"))
"""Each has `source`, `line`, `time` and `cells`."""


def commonest_of(column: str) -> str:
    """The fact with its commonest `value`, the `count` of that, and how many are `distinct`."""
    return f"{DESCRIBED}commonest {column}"


def described(
    summaries: Sequence[ColumnSummary], records: pa.Table, groups: Groups, sources: list[str]
) -> dict[str, pa.Array]:
    facts = {}
    for at, summary in enumerate(summaries):
        if not summary.is_numeric:
            cells = groups.coded(records[str(at)])
            figures = [cells.names.take(cells.filled.commonest()), cells.filled.most(), cells.filled.distinct()]
            facts[commonest_of(summary.column)] = pa.StructArray.from_arrays(figures, ["value", "count", "distinct"])
    order, firsts = np.argsort(groups.of_record, kind="stable"), np.cumsum(groups.sizes) - groups.sizes
    for name, steps in zip(EXAMPLES, (0, groups.sizes // 2, groups.sizes - 1), strict=True):
        (rows,) = records.take(order[firsts + steps]).combine_chunks().to_batches()
        parts = {"source": pa.array(sources).take(rows["source"]), "line": rows["line"], "time": rows["time"]}
        if summaries:
            columns = [rows[str(at)] for at in range(len(summaries))]
            parts["cells"] = pa.StructArray.from_arrays(columns, [summary.column for summary in summaries])
        facts[name] = pa.StructArray.from_arrays(list(parts.values()), list(parts))
    return facts
