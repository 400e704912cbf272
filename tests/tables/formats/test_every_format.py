"""Any table reads back from each format, and any damage to such a file gives a table or a message."""

import io
import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ocad import InputError
from tests.making import FUZZED, read_frame, requests

WORDS = st.text("ab ,'\"%\\{}\té#", max_size=6).map(lambda text: f"x{text}x")
ROWS = st.lists(st.tuples(st.floats(-1e15, 1e15, width=64).map(lambda x: round(x, 4)), WORDS), min_size=1, max_size=8)


def frame(rows):
    return pd.DataFrame(rows, columns=["number", "words"])


def arff(rows):
    def quoted(text, quote):
        return quote + text.replace("\\", "\\\\").replace(quote, "\\" + quote).replace("\t", "\\t") + quote

    ways = [(",", "'", ""), ("\t", '"', " % it's a note"), (" , ", "'", ", {2}"), (" ", '"', "")] * 2
    lines = [
        f"{x!r}{between}{quoted(text, quote)}{end}\n"
        for (x, text), (between, quote, end) in zip(rows, ways, strict=False)
    ]
    return "".join(["@relation r\n@attribute number real\n@attribute 'words' string\n@data\n", *lines]).encode()


def zeek(rows):
    def escaped(text):
        return "".join(chr(byte) if 32 <= byte < 127 and byte != 92 else f"\\x{byte:02x}" for byte in text.encode())

    header = "#separator \\x09\n#fields\tnumber\twords\n#types\tdouble\tstring\n"
    return "".join([header, *(f"{number!r}\t{escaped(text)}\n" for number, text in rows), "#close\n"]).encode()


def workbook(rows):
    frame(rows).to_excel(buffer := io.BytesIO(), index=False)
    return buffer.getvalue()


def npy(rows):
    np.save(buffer := io.BytesIO(), [[x, len(text)] for x, text in rows])
    return buffer.getvalue()


OURS = {
    "csv": lambda rows: frame(rows).to_csv(index=False).encode(),
    "arff": arff,
    "zeek": zeek,
    "json lines": lambda rows: "\n".join(map(json.dumps, frame(rows).to_dict("records"))).encode(),
    "json array": lambda rows: json.dumps(frame(rows).to_dict("records"), indent=1).encode(),
    "wrapped json": lambda rows: json.dumps({"n": 1, "d": {"Records": frame(rows).to_dict("records")}}).encode(),
    "indented json": lambda rows: json.dumps({"Records": frame(rows).to_dict("records")}, indent=1).encode(),
}
LINES = {
    "access log": lambda rows: requests(len(rows)).encode(),
    "syslog": lambda rows: "".join(f"Mar  9 20:01:50 a b[{x:.0f}]: {text}\n" for x, text in rows).encode(),
    "rfc 5424": lambda rows: "".join(f"<1>1 2025-03-09T20:01:50Z a b - - [c d] {text}\n" for _, text in rows).encode(),
    "psql": lambda rows: "".join([" a | b\n---+---\n", *(f" {x} | {text}\n" for x, text in rows), "(2 rows)"]).encode(),
    "sqlcmd": lambda rows: "".join(["a   b\n--- ---\n", *(f"{x % 99:3.0f} {text}\n" for x, text in rows)]).encode(),
    "iis": lambda rows: "".join(["#Fields: a b\n", *(f"{x} {len(text)}\n" for x, text in rows)]).encode(),
    "influx": lambda rows: b"#group,false\n#default,\n" + OURS["csv"](rows),
    "vectors in a cell": lambda rows: OURS["csv"]([(x, str([x, len(text)])) for x, text in rows]),
    "lists in json": lambda rows: "\n".join(json.dumps({"v": [x, 1], "o": [{"t": text}]}) for x, text in rows).encode(),
    "amounts": lambda rows: OURS["csv"]([(x, f"<{len(text)}.5 {'ms' if x < 0 else 's'}") for x, text in rows]),
    "cp1251": lambda rows: (OURS["csv"](rows).decode() + "1,Тверь\n").encode("cp1251", "replace"),
    "npy": npy,
    "json in a cell": lambda rows: OURS["csv"]([(x, json.dumps({"a": {"b": text}})) for x, text in rows]),
}
WRITERS = OURS | {"parquet": lambda rows: frame(rows).to_parquet(), "workbook": workbook}
PARSERS = {
    "delimited": ["csv", "influx", "cp1251", "amounts"],
    "nested cells": ["vectors in a cell", "json in a cell"],
    "json": ["json lines", "json array", "wrapped json", "indented json", "lists in json"],
    "patterns": ["access log", "syslog", "rfc 5424"],
    "ruled": ["psql", "sqlcmd"],
}
PARSERS |= {kind: [kind] for kind in OURS | LINES if not any(kind in kinds for kinds in PARSERS.values())}


@pytest.mark.parametrize("kind", WRITERS)
@settings(max_examples=30)
@given(ROWS)
def test_a_table_reads_back(tmp_path, kind, rows):
    (tmp_path / "table").write_bytes(WRITERS[kind](rows))
    pd.testing.assert_frame_equal(read_frame(tmp_path / "table"), frame(rows), check_dtype=False, rtol=1e-14)


@pytest.mark.parametrize("parser", PARSERS)
@pytest.mark.fuzz
@settings(max_examples=FUZZED)
@given(
    ROWS,
    st.lists(
        st.tuples(
            st.integers(0, 500),
            st.integers(0, 9),
            st.binary(max_size=3) | st.sampled_from([b"\n", b'"', b"'", b",", b"\t", b"\\", b"{", b"[", b"#"]),
        ),
        min_size=1,
        max_size=4,
    ),
    st.data(),
)
def test_a_damaged_file_gives_rows_or_a_message(tmp_path, parser, rows, edits, data):
    kind = data.draw(st.sampled_from(PARSERS[parser]))
    content = bytearray((OURS | LINES)[kind](rows))
    for position, removed, added in edits:
        start = position % (len(content) + 1)
        content[start : start + removed] = added
    (tmp_path / "table").write_bytes(content)
    try:
        outcome = len(read_frame(tmp_path / "table"))
    except InputError as error:
        outcome = "table" in str(error)
    assert outcome
