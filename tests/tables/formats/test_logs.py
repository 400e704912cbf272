"""Lines with a pattern."""

import csv
import io
import re
from datetime import datetime

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ocad import Detector, InputError
from ocad.tables import text
from ocad.tables.formats import logs
from ocad.tables.options import read_options
from ocad.watch.parser import GrowingText, Reading
from ocad.watch.serialization import from_frames, to_frame
from tests.making import FUZZED, requests
from tests.running import read_scores
from tests.tables.making import TRAIN, cells, saved

_WORD = st.text("abcXYZ019._-é", min_size=1, max_size=8).filter(lambda word: word != "-")
_PHRASE = st.lists(_WORD | st.sampled_from(['\\"', "\\x16", "[1]", "a:", "/?x=1,2;"]), min_size=1, max_size=4)
_PHRASE = _PHRASE.map(" ".join)
_TIME = st.datetimes(datetime(2001, 1, 1), datetime(2037, 1, 1))
_ADDRESS = st.ip_addresses().map(str) | st.just("proxy.example.org")
SYSLOGS = {
    "rfc 3164": "<38>{time:%b} {time.day:2} {time:%H:%M:%S} {host} {program}[{pid}]: {message}",
    "traditional": "{time:%b} {time.day:2} {time:%H:%M:%S} {host} {program}: {message}",
    "rsyslog": "{time:%Y-%m-%dT%H:%M:%S.%f}+01:00 {host} {program}[{pid}]: {message}",
    "busybox": "{time:%b} {time.day:2} {time:%H:%M:%S} {host} authpriv.info {program}[{pid}]: {message}",
    "short-full": "{time:%a %Y-%m-%d %H:%M:%S} CET {host} {program}[{pid}]: {message}",
    "rfc 5424": '<165>1 {time:%Y-%m-%dT%H:%M:%S}Z {host} {program} {pid} ID47 [a@1 b="x\\]"][c] {message}',
    "rfc 5424, bare": "<13>1 {time:%Y-%m-%dT%H:%M:%S}Z {host} {program} - - - {message}",
}


def picked(rows, like):
    return [{name: row[name] for name in like[0]} for row in rows]


@given(
    st.lists(st.tuples(_ADDRESS, _TIME, _PHRASE, st.integers(100, 599), st.integers(0, 10**9), _PHRASE), min_size=1),
    st.sampled_from(["", "www.example.org:443 ", "www.example.org "]),
    st.sampled_from(["", ' "-" "{agent}"', ' "-" "{agent}" "10.0.0.1" 0.031']),
)
def test_any_requests_read_back(tmp_path, entries, before, after):
    rows = [
        {"client": client, "time": f"{time:%d/%b/%Y:%H:%M:%S} -0700", "method": "GET", "path": f"/{path}"}
        | {"status": str(status), "bytes": str(size), "agent": agent if after else None}
        for client, time, path, status, size, agent in entries
    ]
    line = before + '{client} - - [{time}] "{method} {path} HTTP/1.1" {status} {bytes}' + after + "\n"
    assert picked(cells(saved(tmp_path, "".join(line.format(**row) for row in rows))), rows) == rows


@given(st.lists(st.tuples(_TIME, _WORD, _WORD, _PHRASE), min_size=1), st.sampled_from(sorted(SYSLOGS)))
def test_any_messages_read_back(tmp_path, entries, form):
    rows = [dict(zip(("time", "host", "program", "message"), entry, strict=True)) for entry in entries]
    found = cells(saved(tmp_path, "".join(SYSLOGS[form].format(pid=7, **row) + "\n" for row in rows)))
    assert all(f"{row.pop('time'):%H:%M:%S}" in each["time"] for row, each in zip(rows, found, strict=True))
    assert picked(found, rows) == rows


@pytest.mark.parametrize(
    ("request_", "method", "path"),
    [("-", None, "-"), ("", None, None), ("\\x16\\x03\\x01", None, "\\x16\\x03\\x01"), ("GET /", "GET", "/")],
)
def test_a_scanners_request_is_a_row_too(tmp_path, request_, method, path):
    line = f'::1 - jo ann [17/Mar/2025:09:00:12 +0100] "{request_}" 400 - "-" "-"'
    (row,) = cells(saved(tmp_path, line))
    assert (row["user"], row["method"], row["path"], row["status"]) == ("jo ann", method, path, "400")


def test_syslogs_odd_lines(tmp_path, caplog):
    lines = ["-- Boot 1f --", "Jun  9 06:06:20 a sshd(pam_unix)[1]: on", "\tand on", "Jun  9 06:06:21 a cron: off"]
    rows = cells(saved(tmp_path, "\n".join([*lines, "Jun  9 06:06:22 a last message repeated 2 times"])))
    assert [(row["program"], row["message"][:4]) for row in rows] == [
        ("sshd(pam_unix)", "on"),
        ("cron", "off"),
        ("cron", "off"),
        ("cron", "off"),
    ]
    assert "skipped remarks" in caplog.text


def in_one_column(log):
    csv.writer(buffer := io.StringIO()).writerows([line, "", ""] for line in log.splitlines())
    return buffer.getvalue().encode()


@pytest.mark.parametrize("save", [lambda log: log.replace("\n", " \r\n\r\n").encode("utf-16"), in_one_column])
def test_a_log_as_windows_and_spreadsheets_save_it(tmp_path, save):
    log = requests(30)
    assert cells(saved(tmp_path, save(log))) == cells(saved(tmp_path, log))


@pytest.mark.parametrize("cut", [24, 55, -58, -9])
def test_a_torn_line_is_named_or_skipped(tmp_path, monkeypatch, cut):
    monkeypatch.setattr(text, "BLOCK_BYTES", 2000)
    path = saved(tmp_path, requests(100) + "\n" + requests(1)[:cut] + requests(6))
    with pytest.raises(InputError, match=r"line 102 does not fit an access log.*\n.*bad_rows=skip"):
        cells(path)
    assert len(cells(path, bad_rows="skip")) == 105


@pytest.mark.parametrize(
    "lines",
    [
        [f"2025-03-17 08:00:{n:02},120 INFO [main] job {n} done{', at last' * (n % 3)}" for n in range(20)],
        [f"[Mon Mar 17 08:00:{n:02} 2025] [error] {'no such file ' * (n % 4)}{n}" for n in range(20)],
        [f"08:00:{n:02} the job is done" for n in range(3)],
        [f"2025/03/17 08:00:{n:02} [error] 12#12: *{n} open() failed, client: ::1, server: a" for n in range(20)],
    ],
)
def test_a_log_of_no_known_kind_is_no_table_and_is_not_called_cut_off(tmp_path, lines):
    with pytest.raises(InputError, match=r"is no table.*\n.*pattern") as error:
        cells(saved(tmp_path, "\n".join(lines)))
    assert "cut off" not in str(error.value)


def test_a_table_with_times_and_spaces_is_no_syslog(tmp_path):
    assert len(cells(saved(tmp_path, "2025-03-17T08:00:00Z web1 12 34\n" * 5))[0]) == 4


@pytest.mark.parametrize(
    ("pattern", "phrase"), [("(\\w+)", "name a group"), ("(?P<a>x)(?=y)", "RE2"), ("(?P<a>never)", "none of its first")]
)
def test_a_bad_pattern_is_refused(tmp_path, pattern, phrase):
    with pytest.raises(InputError, match=phrase):
        cells(saved(tmp_path, "one line\n"), pattern=pattern)


def test_the_detector_stores_its_pattern_and_takes_a_table_too(ocad, tmp_path):
    took = np.random.default_rng(0).integers(80, 120, 300)
    rows = pd.DataFrame({"level": ["INFO", "WARN", "INFO"] * 100, "took": np.r_[took[1:], 9000]})
    log = [f"2025-03-17 08:00:00,{n:03} [{row.level}] job done in {row.took} ms\n" for n, row in rows.iterrows()]
    pattern = r"data.pattern='\[(?<level>\w+)\] (job|task) done in (?P<took>\d+) ms'"
    train = saved(tmp_path, "".join(log[:-1]))
    ocad("train", *TRAIN, f"data.train={train}", pattern, "output_dir=run").succeeded()
    ocad("score", "detector=run", f"input={saved(tmp_path, ''.join(log))}", "output=log.csv").succeeded()
    rows.to_csv("table.csv", index=False)
    ocad("score", "detector=run", "input=table.csv", "output=rows.csv").succeeded()
    scores = read_scores("log.csv").score
    assert (list(scores), scores.argmax()) == (list(read_scores("rows.csv").score), 299)


def test_a_detector_that_read_a_log_as_numbered_columns_still_does(ocad, tmp_path):
    path = saved(tmp_path, re.sub(' "-" .*', "", requests(200)))
    keys = ["data.separator=space", "data.header=false", "data.drop=[column_4]"]
    ocad("train", *TRAIN, f"data.train={path}", *keys, "output_dir=run").succeeded()
    detector = Detector.load("run")
    (as_it_comes,), (as_trained,) = detector.score_file(path), detector.score_file(path, separator="space")
    assert list(as_it_comes.score) == list(as_trained.score)


def test_a_web_servers_scanner_comes_first_also_when_the_log_is_followed(ocad, tmp_path):
    lines = requests(500, seed=1).splitlines(keepends=True)
    probe = '203.0.113.9 - - [17/Mar/2025:10:01:{0:02} +0100] "GET /{0}.php HTTP/1.1" 404 90 "-" "probe"\n'
    (tmp_path / "today.log").write_text("".join([*lines[:190], *map(probe.format, range(60)), *lines[190:]]))
    keys = ["data.entity=client", "data.window=5m", "model=graded", "logger=none", "output_dir=run"]
    ocad("train", "data=table", f"data.train={saved(tmp_path, requests(900))}", *keys).succeeded()
    ocad("score", "detector=run", "input=today.log", "by=[client]", "output=clients.csv").succeeded()
    ocad("score", "detector=run", "input=today.log", "state=state", "episodes=live.csv", "output=all.csv").succeeded()
    assert read_scores("clients.csv").client[0] == read_scores("live.csv").client[0] == "203.0.113.9"


def test_a_live_log_may_start_with_a_torn_line(ocad, tmp_path):
    ocad("train", *TRAIN, f"data.train={saved(tmp_path, requests(300))}", "output_dir=run").succeeded()
    for log in (requests(1)[30:], requests(1)[30:] + requests(9)):
        (tmp_path / "live.log").write_text(log)
        ocad("score", "detector=run", "input=live.log", "state=state", "bad_rows=skip", "output=out.csv").succeeded()
    assert list(read_scores("out.csv").line) == list(range(2, 11))


def test_a_programs_levels_are_no_hosts_and_a_firewalls_syslog_is_syslog(tmp_path):
    assert "host" not in cells(saved(tmp_path, "2025-03-17T08:00:00Z INFO db: took 4\n" * 3))[0]
    (row,) = cells(saved(tmp_path, "Mar 15 2026 10:00:13 fw1 : %ASA-6-302013: Built 7"))
    assert (row["host"], row["program"], row["message"]) == ("fw1", "%ASA-6-302013", "Built 7")


def test_iis_names_its_columns_at_each_start(tmp_path):
    start = "#Software: IIS\n#Fields: date c-ip cs(User-Agent)\n2025-03-17 10.0.0.1 a;+(b,+c) \n"
    row = {"date": "2025-03-17", "c-ip": "10.0.0.1", "cs(User-Agent)": "a;+(b,+c)"}
    assert cells(saved(tmp_path, start * 2)) == [row] * 2


@given(st.lists(st.text("ab1[]/ -+\\", min_size=1, max_size=9).map(lambda user: f"x{user}x"), min_size=1))
def test_a_client_cannot_hide_behind_its_user_name(tmp_path, users):
    users = [*users, "[", "bot[1]", "x [17/Mar/2025:09:00:00 +0100]", '""']
    log = "".join(f'::1 - {user} [17/Mar/2025:09:00:12 +0100] "GET / HTTP/1.1" 404 5\n' for user in users)
    assert [(row["client"], row["user"]) for row in cells(saved(tmp_path, log))] == [("::1", user) for user in users]


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ("10.0.0.1", " [2001:db8::1]:8080", {"client": "10.0.0.1", "extra": "[2001:db8::1]:8080"}),
        ("10.0.0.1,10.0.0.2", "", {"client": "10.0.0.1,10.0.0.2", "user": "-"}),
        ("www.example.org localhost", "", {"server": "www.example.org", "client": "localhost", "user": "-"}),
    ],
)
def test_what_proxies_and_virtual_hosts_add(tmp_path, before, after, expected):
    line = f'{before} - - [17/Mar/2025:09:00:12 +0100] "GET / HTTP/1.1" 200 5 "-" "curl"{after}\n'
    assert picked(cells(saved(tmp_path, line)), [expected]) == [expected]


@pytest.mark.parametrize("size", [7, 1000])
def test_a_carriage_return_stays_in_its_message(tmp_path, monkeypatch, size):
    monkeypatch.setattr(text, "BLOCK_BYTES", size)
    log = "Jun  9 06:06:20 a ftp: hello\nJun  9 06:06:21 a ftp: USER x\rPASV\n"
    assert [row["message"] for row in cells(saved(tmp_path, log))] == ["hello", "USER x\rPASV"]


def test_a_tab_in_a_request_and_a_change_of_fields_do_not_upset_iis(tmp_path, monkeypatch):
    log = "#Fields: c-ip path\n::1 /a\tb\n::1 /\n#Fields: path status c-ip\n/c 404 ::2\n"
    expected = [("::1", "/a\tb", "-"), ("::1", "/", "-"), ("::2", "/c", "404")]
    assert [tuple(row.values()) for row in cells(saved(tmp_path, log))] == expected
    monkeypatch.setattr(text, "BLOCK_BYTES", 36)
    rows = cells(saved(tmp_path, log + "/d 200 ::3\n" * 9))
    assert (rows[2], rows[-1]) == ({"c-ip": "::2", "path": "/c"}, {"c-ip": "::3", "path": "/d"})


@given(
    st.lists(st.tuples(st.sampled_from("ab"), _PHRASE, st.integers(1, 5)), min_size=1),
    st.sampled_from(
        ["{host} app[7]: message repeated {count} times: [ {text}]", "{host} last message repeated {count} times"]
    ),
    st.integers(120, 400),
)
def test_any_repeated_messages_are_their_records(tmp_path, entries, form, block):
    short, full = ["Jun  9 06:06:20 c app[7]: start\n"] * 3, ["Jun  9 06:06:20 c app[7]: start\n"] * 3
    for host, phrase, count in entries:
        line, other = f"Jun  9 06:06:20 {host} app[7]: {phrase}\n", "Jun  9 06:06:20 c app[7]: between\n"
        short += [line, other, f"Jun  9 06:06:20 {form.format(host=host, count=count, text=phrase)}\n"]
        full += [line, other, *[line] * count]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text, "BLOCK_BYTES", block)
        assert cells(saved(tmp_path, "".join(short))) == cells(saved(tmp_path, "".join(full)))


def test_macos_and_a_small_busybox_name_no_host(tmp_path):
    log = "Jun  9 06:06:20 mac app[7]: on\nJun  9 06:06:21 --- last message repeated 2 times ---\n"
    assert [(row["host"], row["message"]) for row in cells(saved(tmp_path, log))] == [("mac", "on")] * 3
    (row,) = cells(saved(tmp_path, "Jun  9 06:06:20 dropbear[7]: Child connection\n"))
    assert (row["host"], row["program"], row["message"]) == (None, "dropbear", "Child connection")


def test_a_virtual_hosts_line_may_have_no_client(tmp_path):
    log = "".join(f"www.example.org {line}" for line in requests(3).splitlines(keepends=True))
    rows = cells(saved(tmp_path, re.sub(r"198\S+", "-", log, count=1)))
    assert [(row["server"], row["client"] is None) for row in rows] == [
        ("www.example.org", row == 0) for row in range(3)
    ]


def test_a_made_up_count_is_limited_and_hides_no_other(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(logs, "MOST_REPEATS", 1000)
    log = "".join(f"Jun  9 06:06:20 a app: message repeated {count} times: [ {count}]\n" for count in (10**11, 150))
    messages = [row["message"] for row in cells(saved(tmp_path, log))]
    assert (messages.count("150"), len(messages) <= 1002) == (150, True)
    assert "more often than the limit" in caplog.text


@pytest.mark.parametrize(
    ("first", "later"),
    [
        ("Jun  9 06:06:20 a app[7]: on\n" * 3, "Jun  9 06:06:21 a last message repeated 2 times\n"),
        ("#Fields: a b\nx 1\n#Fields: b a\n2 y\n", "3 z\n"),
    ],
    ids=["syslog", "iis"],
)
def test_a_watch_remembers_what_earlier_lines_said_over_a_restart(tmp_path, first, later):
    reading = Reading(read_options(), lambda chunk: None, is_followed=False)
    rows = (growing := GrowingText(reading)).push(first.encode(), "log")
    (stored,) = from_frames(memoryview(b"".join(to_frame(growing.saved()))))
    rows += GrowingText.from_saved(stored, reading).push(later.encode(), "log")
    assert [row for chunk in rows for row in chunk.batch.to_pylist()] == cells(saved(tmp_path, first + later))


_LINES = [*requests(2).splitlines(), "Jun  9 06:06:20 a app[7]: message repeated 3 times: [ x]", "#Fields: a b", "1 2"]
_LINES += ["Jun  9 06:06:20 a last message repeated 2 times", "Jun  9 06:06:20 a user.err app: x", "#Fields: b\tc"]


@pytest.mark.fuzz
@settings(max_examples=FUZZED)
@given(
    st.lists(st.tuples(st.sampled_from(_LINES), st.integers(0, 99), st.binary(max_size=3)), min_size=1, max_size=8),
    st.sampled_from(["stop", "skip"]),
)
def test_any_damaged_log_gives_rows_or_a_message(tmp_path, lines, bad_rows):
    log = b"\n".join(line[:place].encode() + noise + line[place:].encode() for line, place, noise in lines)
    try:
        outcome = all(map(any, cells(saved(tmp_path, log), bad_rows=bad_rows)))
    except InputError as error:
        outcome = "table" in str(error)
    assert outcome
