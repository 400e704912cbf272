"""Logs whose lines become rows by a pattern with named groups: a user's own, or that of a kind that ocad knows.

Arrow's engine, RE2, takes linear time for any pattern.
"""

import logging
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ocad.errors import InputError, quoted
from ocad.tables.chunk import Chunk, Role, refuse_or_skip
from ocad.tables.formats import Earlier, LastMessages, first_lines
from ocad.tables.options import ReadOptions, group_names, re2_form
from ocad.tables.text import count_lines, parsing_threads
from ocad.threads import PAUSE, Pause, in_threads

_FEW_LINES = 3
_IN_QUOTES = r'(?:[^"\\]|\\.)*'

# Apache's "common" and "combined" formats, of which the second is also nginx's default. A scanner's request may be
# anything, and is then all in `path`.
_REQUEST = (
    rf' \S+ (?P<user>""|{_IN_QUOTES}?)'
    r" \[(?P<time>[^\[\]]*\d:\d\d[^\[\]]*)\] "
    rf'"(?:(?P<method>[A-Z_-]+) )?(?P<path>{_IN_QUOTES}?)(?: (?P<protocol>[A-Z]+/[\d.]+))?" '
    r"(?P<status>\d{3}|-) (?P<bytes>\d+|-)"
    rf'(?: "(?P<referrer>{_IN_QUOTES})" "(?P<agent>{_IN_QUOTES})")?'
    rf'(?: +(?P<extra>(?:[^"]|"{_IN_QUOTES}")*))?$'
)
_MORE_CLIENTS = r"(?:, ?[^\s,]+)*"  # as proxies forward them
_RUN_TOGETHER = {"user": r"^\S+ \[[^\]]* - \S+$", "extra": r'\d\] "[A-Z]+ '}
_OF_REQUESTS = {
    "client": Role.ADDRESS,
    "time": Role.TIME,
    "method": Role.CATEGORY,
    "path": Role.TEXT,
    "status": Role.CATEGORY,
    "bytes": Role.NUMBER,
}
_ISO_TIME = r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:[.,]\d+)?(?:Z|[+-]\d\d:?\d\d)?"
_CLOCK = r"\d\d:\d\d:\d\d(?:\.\d+)?"
_SYSLOG_TIME = "|".join(
    [
        rf"[A-Z][a-z]{{2}} +\d\d? (?:\d{{4}} )?{_CLOCK}",
        _ISO_TIME,
        rf"[A-Z][a-z]{{2}} [A-Z][a-z]{{2}} +\d\d? {_CLOCK} \d{{4}}",  # OpenWrt's logread
        rf"[A-Z][a-z]{{2}} \d{{4}}-\d\d-\d\d {_CLOCK} (?:[A-Z]{{3,5}}|[+-]\d{{2,4}})",  # journalctl -o short-full
        r"1\d{9}\.\d{6}",  # and -o short-unix
    ]
)
_PRIORITY = r"[a-z]+\d?\.(?:emerg|panic|alert|crit|err|error|warn|warning|notice|info|debug)"
_MESSAGE = r"(?: +(?P<program>[^\s:\[]+)(?:\[(?P<pid>[^\]]*)\])?:)?(?: *(?P<message>.*))?$"
_NO_RECORD = r"#|-- |\s"
_OF_MESSAGES = {"time": Role.TIME, "program": Role.CATEGORY, "pid": Role.CONTEXT, "message": Role.TEXT}
MOST_REPEATS = 1_000_000
"""Of one block of a file, since anyone who can log a message can claim any number."""
_ROWS_AT_ONCE = 50_000
_MOST_HOSTS = 1000
_REPEATED = r"^(?P<last>last )?message repeated (?P<count>\d{1,12}) times?(?: ---|: \[ ?(?P<text>.*?)\]?)?$"
_NO_HOST = "---"  # as macOS starts such a line

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class LinePattern:
    description: str
    """It follows "does not fit"."""
    regex: str
    declared: Mapping[str, Role] = field(default_factory=dict)
    telling: str = ""
    """A group that most lines of such a file fill, if the others could fit by chance."""
    lookalike: str = ""
    """A pattern for the lines of other logs that fit too."""
    remark: str = r"#"
    """How the lines start that are no records."""
    torn: Mapping[str, str] = field(default_factory=dict)
    """For groups that take any text, a pattern for what they hold if a line was cut off and the next ran into it."""

    def chunks(
        self, blocks: Iterable[bytes], source: str, options: ReadOptions, first_line: int, earlier: Earlier
    ) -> Iterator[Chunk | Pause]:
        expands_repeats = "message" in self.declared and options.conventions.expands_repeats
        for chunk in _matched(blocks, self, source, options, first_line):
            if chunk is not PAUSE and expands_repeats:
                yield from _with_repeats(chunk, earlier.messages)
            else:
                yield chunk

    def cells(self, lines: pa.Array) -> pa.StructArray:
        """Null for a line that does not fit."""
        cells = pc.extract_regex(_without_spreadsheet_quotes(lines), self.regex)
        for name, remains in self.torn.items():
            if (is_torn := pc.match_substring_regex(cells.field(name), remains)).true_count:
                cells = pc.if_else(is_torn, None, cells)
        return cells

    def share_of(self, lines: pa.Array) -> float:
        """Of the lines that are no remarks, the share that fits."""
        cells = self.cells(lines)
        counted = len(lines) - pc.and_(cells.is_null(), self.are_remarks(lines)).true_count
        fitting = cells.filter(pc.invert(pc.match_substring_regex(lines, self.lookalike))) if self.lookalike else cells
        fitting = fitting.drop_null()
        if self.telling:
            fitting = fitting.filter(pc.not_equal(fitting.field(self.telling), ""))
        return len(fitting) / max(int(counted), 1)

    def are_remarks(self, lines: pa.Array) -> pa.Array:
        return pc.match_substring_regex(lines, rf"^(?:{self.remark}|[\s,;]*$)")


PROFILES = (
    LinePattern(
        "an access log with virtual hosts",
        rf"^(?P<server>[^\s,]+) (?:-|(?P<client>[^\s,]+{_MORE_CLIENTS}))" + _REQUEST,
        _OF_REQUESTS,
        telling="client",
        torn=_RUN_TOGETHER,
    ),
    LinePattern("an access log", rf"^(?P<client>[^\s,]+{_MORE_CLIENTS})" + _REQUEST, _OF_REQUESTS, torn=_RUN_TOGETHER),
    LinePattern(
        "syslog by RFC 5424",
        rf"^(?:\d+ )?<(?P<priority>\d{{1,3}})>1 (?P<time>{_ISO_TIME}|-) (?P<host>\S+) (?P<program>\S+) (?P<pid>\S+) "
        r'(?P<kind>\S+) +(?P<data>-|(?:\[(?:[^\]"]|"' + _IN_QUOTES + r'")*\])+)(?: +(?P<message>.*))?$',
        _OF_MESSAGES | {"priority": Role.CATEGORY},
    ),
    LinePattern(
        "BusyBox's syslog",
        rf"^(?P<time>{_SYSLOG_TIME})(?: +(?P<host>\S+))?? +(?P<priority>{_PRIORITY})\b" + _MESSAGE,
        _OF_MESSAGES | {"priority": Role.CATEGORY},
        remark=_NO_RECORD,
    ),
    LinePattern(  # RFC 3164, both of rsyslog's file formats, and journalctl's
        "syslog",
        rf"^(?:<(?P<priority>\d{{1,3}})>)?(?P<time>{_SYSLOG_TIME}) +(?P<host>\S+)(?: :)?" + _MESSAGE,
        _OF_MESSAGES,
        telling="program",
        lookalike=r"^\S+ +\[?(?:TRACE|DEBUG|INFO|NOTICE|WARN|WARNING|ERROR|FATAL|CRITICAL)\]? ",
        remark=_NO_RECORD,
    ),
    LinePattern(  # BusyBox's, with syslogd -S
        "syslog without hosts",
        rf"^(?P<time>[A-Z][a-z]{{2}} +\d\d? {_CLOCK})(?P<host>)" + _MESSAGE,
        _OF_MESSAGES,
        telling="program",
        remark=_NO_RECORD,
    ),
)


def line_pattern(head: str, source: str, options: ReadOptions) -> LinePattern | None:
    """None for a table. A detector that was trained by a pattern also takes a table of the same columns."""
    lines = _lines_of("".join(f"{line}\n" for line in first_lines(head)).encode())
    lines = lines.filter(pc.not_equal(lines, ""))
    if not len(lines):
        return None
    if options.pattern:
        return _users_own(options.pattern, lines, source, options)
    if options.wants_numbered_columns:
        return None
    return _recognised(lines) or _as_in_training(lines, options)


def _recognised(lines: pa.Array) -> LinePattern | None:
    """An access log that was sent through syslog is syslog, though its lines fit both."""
    shares = [profile.share_of(lines) for profile in PROFILES]
    fitting = [profile for profile, share in zip(PROFILES, shares, strict=True) if share >= 0.5]
    of_messages = [profile for profile in fitting if "message" in profile.declared]
    return next(iter(of_messages or fitting), None)


def _as_in_training(lines: pa.Array, options: ReadOptions) -> LinePattern | None:
    """A live log's first few lines may be odd ones, or torn."""
    trained = [profile for profile in PROFILES if set(group_names(profile.regex)) <= set(options.named)]
    if any(_is_header(lines[0].as_py(), profile.regex) for profile in trained):
        return None
    fitting = [profile for profile in trained if profile.cells(lines).is_valid().true_count]
    if trained and not fitting and options.skipped and len(lines) < _FEW_LINES:
        is_header = "time" in lines[0].as_py().lower()
        return None if is_header else max(reversed(trained), key=lambda profile: len(group_names(profile.regex)))
    return next(iter(fitting), None)


def _users_own(regex: str, lines: pa.Array, source: str, options: ReadOptions) -> LinePattern | None:
    pattern, first = LinePattern(f"{options.section}pattern", re2_form(regex)), lines[0].as_py()
    share = pattern.share_of(lines)
    if share < 0.5 and _is_header(first, regex):
        return None
    if not share and not options.skipped and pattern.are_remarks(lines).true_count < len(lines):
        raise InputError(
            f"{source}: none of its first lines fits {pattern.description}, such as {quoted(first, 80)}.\n"
            f"The pattern is {quoted(regex, 200)}."
        )
    return pattern


def _is_header(line: str, regex: str) -> bool:
    return all(name in line for name in group_names(regex))


def _lines_of(block: bytes) -> pa.Array:
    lines = pc.split_pattern(pa.array([block], pa.large_binary()), b"\n").values[:-1]
    return pc.ascii_rtrim(lines.cast(pa.binary()).view(pa.string()), " \t")


def _without_spreadsheet_quotes(lines: pa.Array) -> pa.Array:
    """A spreadsheet opens a log with each line in one cell, and saves that cell in quotes."""
    if not pc.starts_with(lines, '"').true_count:
        return lines
    inner = pc.struct_field(pc.extract_regex(lines, r'^"(?P<line>(?:[^"]|"")*)"[,;\t]*$'), "line")
    return pc.coalesce(pc.replace_substring(inner, '""', '"'), lines)


def _matched(
    blocks: Iterable[bytes], pattern: LinePattern, source: str, options: ReadOptions, first_line: int
) -> Iterator[Chunk | Pause]:
    def numbered() -> Iterator[tuple[bytes, int] | Pause]:
        line = first_line
        for block in blocks:
            yield (block, line) if block else PAUSE
            line += count_lines(block)

    def parse(item: tuple[bytes, int]) -> Chunk:
        lines = _lines_of(item[0])
        cells, numbers = pattern.cells(lines), item[1] + np.arange(len(lines))
        is_row = np.asarray(pc.and_(cells.is_valid(), pc.not_equal(lines, "")))
        if not is_row.all():
            _account_for(lines.filter(~is_row), numbers[~is_row], pattern, source, options)
            cells, numbers = cells.filter(is_row), numbers[is_row]
        columns = {each.name: _with_gaps(cells.field(each.name)) for each in cells.type}
        return Chunk(pa.record_batch(columns), source, numbers, decimal=options.decimal, declared=pattern.declared)

    return in_threads(parse, numbered(), parsing_threads())


def _with_gaps(cells: pa.Array) -> pa.Array:
    return pc.if_else(pc.equal(cells, ""), None, cells)


def _account_for(lines: pa.Array, numbers: np.ndarray, pattern: LinePattern, source: str, options: ReadOptions) -> None:
    key = options.section
    for line, number, is_remark in zip(lines.to_pylist(), numbers, pattern.are_remarks(lines).to_pylist(), strict=True):
        if not is_remark:
            refuse_or_skip(
                f"{source}, line {number} does not fit {pattern.description}: {quoted(line)}.\n"
                f"Pass {key}bad_rows=skip to leave such lines out, or a {key}pattern that fits them too.",
                options.skipped,
            )
        elif re.search(r"[^\s,;]", line):
            log.warning("%s: skipped remarks, and lines that only go on with the one above.", source)


def _with_repeats(chunk: Chunk, earlier: LastMessages) -> Iterator[Chunk]:
    """Syslog writes one line for many equal messages. Each of them is a record, with that line's time.

    rsyslog quotes the message, and older daemons write `last message repeated`.
    """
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
