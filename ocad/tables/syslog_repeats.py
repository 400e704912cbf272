"""Syslog writes one line for many equal messages. Each of them is a record."""

import logging
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ocad.tables.chunk import Chunk

MOST_REPEATS = 1_000_000
"""Of one block of a file, since anyone who can log a message can claim any number."""
_ROWS_AT_ONCE = 50_000
_MOST_HOSTS = 1000
_REPEATED = r"^(?P<last>last )?message repeated (?P<count>\d{1,12}) times?(?: ---|: \[ ?(?P<text>.*?)\]?)?$"
_NO_HOST = "---"  # as macOS starts such a line

log = logging.getLogger(__name__)
LastMessages = dict[str, list[str | None]]
"""Each host's last record, which a later block's first line may repeat."""


def with_repeats(chunk: Chunk, earlier: LastMessages) -> Iterator[Chunk]:
    """rsyslog quotes the message, and older daemons write `last message repeated`. All copies get that line's time."""
    messages = chunk.batch["message"]
    if not pc.match_substring(messages, "message repeated ").true_count:
        _remember(chunk, earlier)
        yield chunk
        return
    found = pc.extract_regex(messages, _REPEATED)
    counts = pc.struct_field(found, "count").cast(pa.int64()).fill_null(1).to_numpy()
    texts = pc.struct_field(found, "text")
    chunk = chunk.with_columns({"message": pc.if_else(pc.not_equal(texts, "").fill_null(False), texts, messages)})
    means_last = np.asarray(pc.equal(pc.struct_field(found, "last"), "last ").fill_null(False))
    if means_last.any():
        chunk = _with_last_messages(chunk, means_last, earlier)
    _remember(chunk, earlier)
    rows = np.repeat(np.arange(len(chunk)), _limited(counts, chunk.source))
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        yield chunk.take(rows[start : start + _ROWS_AT_ONCE])


def _with_last_messages(chunk: Chunk, means_last: np.ndarray, earlier: LastMessages) -> Chunk:
    """Where a log starts with such a line, its copies say only that."""
    last = {host: dict(zip(chunk.names, cells, strict=False)) for host, cells in earlier.items()}
    records = chunk.batch.to_pylist()
    for row, host in enumerate(chunk.batch["host"].fill_null("").to_pylist()):
        host = next(reversed(last), host) if host == _NO_HOST else host
        if means_last[row] and host in last:
            records[row] = last[host] | {"time": records[row]["time"]}
        last.pop(host, None)
        last[host] = records[row]
    return replace(chunk, batch=pa.RecordBatch.from_pylist(records, chunk.batch.schema))


def _remember(chunk: Chunk, earlier: LastMessages) -> None:
    coded = chunk.batch["host"].dictionary_encode(null_encoding="encode")
    last_rows = np.zeros(len(coded.dictionary), int)
    np.maximum.at(last_rows, coded.indices.to_numpy(), np.arange(len(chunk)))
    for record in chunk.batch.take(np.sort(last_rows)[-_MOST_HOSTS:]).to_pylist():
        earlier.pop(record["host"] or "", None)
        earlier[record["host"] or ""] = list(record.values())
    for host in list(earlier)[:-_MOST_HOSTS]:
        del earlier[host]


def _limited(counts: np.ndarray, source: str) -> np.ndarray:
    """The largest counts are cut first, so that a made-up one hides no real burst."""
    most = counts.max()
    while np.minimum(counts, most).sum() > len(counts) + MOST_REPEATS:
        most = min(most // 2, MOST_REPEATS)
    if most < counts.max():
        log.warning("%s repeats messages more often than the limit allows. Each counts at most %d times.", source, most)
    return np.asarray(counts.clip(1, max(most, 1)))
