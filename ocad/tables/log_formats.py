"""The kinds of log that are known by their lines."""

import pyarrow as pa
import pyarrow.compute as pc

from ocad.errors import InputError, quoted
from ocad.tables.chunk import Role
from ocad.tables.options import ReadOptions, group_names, re2_form
from ocad.tables.patterns import LinePattern, lines_of

_SAMPLE_LINES, _FEW_LINES = 200, 3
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
    lines = lines_of("".join(f"{line}\n" for line in head.split("\n", _SAMPLE_LINES)[:_SAMPLE_LINES]).encode())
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
    fitting = [profile for profile in trained if profile.cells(lines).is_valid().true_count]
    if trained and not fitting and options.skipped and len(lines) < _FEW_LINES:
        is_header = "time" in lines[0].as_py().lower()
        return None if is_header else max(reversed(trained), key=lambda profile: len(group_names(profile.regex)))
    return next(iter(fitting), None)


def _users_own(regex: str, lines: pa.Array, source: str, options: ReadOptions) -> LinePattern | None:
    pattern, first = LinePattern(f"{options.section}pattern", re2_form(regex)), lines[0].as_py()
    share = pattern.share_of(lines)
    if share < 0.5 and all(name in first for name in group_names(regex)):
        return None
    if not share and not options.skipped and pattern.are_remarks(lines).true_count < len(lines):
        raise InputError(
            f"{source}: none of its first lines fits {pattern.description}, such as {quoted(first, 80)}.\n"
            f"The pattern is {quoted(regex, 200)}."
        )
    return pattern
