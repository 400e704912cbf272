"""JSON inside things, and what SQL clients, InfluxDB, Event Viewer and historians write."""

import gzip
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ocad import Detector, InputError
from ocad.data import UserTable
from ocad.tables import text
from tests.making import connections, flows, read_frame
from tests.running import read_scores
from tests.tables.making import TRAIN, as_lines, cells, fitted, saved

_CELL = st.text('ab ,"\\{é', max_size=5).map("x{}x".format)
_RECORDS = st.lists(
    st.fixed_dictionaries(
        {"n": st.integers(0, 99), "who": st.fixed_dictionaries({"name": _CELL})}, optional={"k": _CELL}
    ),
    min_size=2,
)
WRAPPERS = {
    "one line": lambda records: json.dumps({"Records": records}),
    "indented": lambda records: json.dumps({"count": 1, "value": records, "errors": []}, indent=2),
    "deep": lambda records: json.dumps({"took": 3, "hits": {"total": 9, "hits": records}}),
    "a record a line": lambda records: '{"Records":[\n' + ",\n".join(map(json.dumps, records)) + "]}",
    "joined": lambda records: "\n".join(json.dumps({"Records": part}) for part in (records[:1], [], records[1:])),
    "run together": lambda records: "".join(json.dumps({"Records": [record]}) for record in records),
    "as jq prints": lambda records: "\n".join(json.dumps(record, indent=2) for record in records),
    "in a text": lambda records: as_lines({**record, "who": json.dumps(record["who"])} for record in records),
}


@given(_RECORDS, st.sampled_from(sorted(WRAPPERS)))
def test_wrapped_records_are_those_records(tmp_path, records, way):
    assert cells(saved(tmp_path, WRAPPERS[way](records))) == cells(saved(tmp_path, as_lines(records)))


@given(_RECORDS, st.sampled_from(["to_csv", "to_parquet"]))
def test_an_object_in_a_cell_becomes_columns(tmp_path, records, save):
    table = pd.DataFrame(
        {"n": [str(each["n"]) for each in records], "who": [json.dumps(each["who"]) for each in records]}
    )
    getattr(table, save)(tmp_path / "table", index=False)
    assert cells(tmp_path / "table") == [{"n": str(each["n"]), "who.name": each["who"]["name"]} for each in records]


def test_a_folder_of_wrappers_is_one_table_and_a_line_may_be_long(tmp_path):
    parts = [[{"n": 0, "text": "x" * (13 << 20)}], [], [{"n": 1, "text": "y"}, {"n": 2, "text": "z"}]]
    for number, records in enumerate(parts):
        (tmp_path / f"{number}.json.gz").write_bytes(gzip.compress(json.dumps({"Records": records}).encode(), 1))
    assert list(read_frame(tmp_path).n) == [0, 1, 2]


def test_two_lists_need_a_choice_and_orders_with_items_stay_orders(tmp_path):
    path = saved(tmp_path, json.dumps({"users": [{"a": 1}, {"a": 2}], "data": {"events": [{"b": 3}]}}))
    with pytest.raises(InputError, match=r"users, data.events. Choose the list with records=users"):
        cells(path)
    assert cells(path, records="data.events") == [{"b": "3"}]
    orders = [{"order": number, "items": [{"a": 1, "b": 2}] * 3} for number in range(2)]
    assert [row["order"] for row in cells(saved(tmp_path, as_lines(orders).strip()))] == ["0", "1"]


def test_a_detector_reads_as_its_training_did(ocad):
    records = flows(300).to_dict("records")
    Path("flows.json").write_text(as_lines({"topic": "t", "body": json.dumps(record)} for record in records))
    ocad("train", *TRAIN, "data.train=flows.json", "output_dir=opened").succeeded()
    ocad("train", *TRAIN, "data.train=flows.json", "data.categorical=[body]", "output_dir=whole").succeeded()
    opened, whole = Detector.load("opened"), Detector.load("whole")
    assert ("body.bytes" in opened.encoder.names, whole.encoder.names) == (True, ["topic", "body"])
    Path("one.json").write_text(json.dumps({"topic": "t", "body": json.dumps(records[0]), "tags": [{"a": 1}] * 50}))
    for detector in (opened, whole):
        (found,) = detector.score_file("one.json")
        assert list(found.score) == list(detector.score({"topic": "t", "body": json.dumps(records[0])}))


def printed(rows, way):
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    left, between, right, rule, footer = way
    lines = [left + between.join(map(str.ljust, row, widths)) + right for row in rows]
    ruled = rule.join("-" * (width + 2 * (between != " ")) for width in widths)
    if left.startswith("|"):
        return "\n".join(["mysql> select 1;", f"+{ruled}+", lines[0], f"+{ruled}+", *lines[1:], f"+{ruled}+", footer])
    return "\n".join([lines[0], ruled, *lines[1:], "", footer, ""])


@given(
    st.lists(st.tuples(st.sampled_from(["db 1", "a|b", "é", 'x"y']), st.floats(0, 9).map("{:.3f}".format)), min_size=1),
    st.sampled_from(
        [
            (" ", " | ", " ", "+", "(2 rows)"),
            ("| ", " | ", " |", "+", "2 rows in set (0.00 sec)"),
            ("", " ", "", " ", "(2 rows affected)"),
        ]
    ),
)
def test_what_an_sql_client_prints_reads_back(tmp_path, rows, way):
    frame = read_frame(saved(tmp_path, printed([("host name", "load"), *rows], way)))
    assert frame.to_dict("list") == {"host name": [row[0] for row in rows], "load": [float(row[1]) for row in rows]}


def test_influxs_annotations_are_skipped_above_each_table(tmp_path):
    above = "#group,false,false,true\n#datatype,dateTime:RFC3339,{},string\n#default,,,\n,_time,_value,_field\n"
    rows = ",2025-03-17T08:00:00Z,{},flow\n" * 2
    content = above.format("double") + rows.format(0.5, 1.5) + "\n" + above.format("long") + rows.format(2, 3)
    assert list(read_frame(saved(tmp_path, content))._value) == [0.5, 1.5, 2, 3]


@pytest.mark.parametrize(
    ("header", "name"),
    [("Level,Date and Time,Source,Event ID", "Message"), ("Ebene,Datum und Uhrzeit,Quelle,Ereignis-ID", "Unnamed: 4")],
)
def test_event_viewers_last_column_has_no_name(tmp_path, caplog, header, name):
    message = "An account was logged on.\n\nSubject:\n\tName:\tana"
    rows = [f'{level},3/17/2025 12:23:14 PM,Auditing,4624,"{message}"' for level in ("Information", "Error")]
    frame = read_frame(saved(tmp_path, "\r\n".join([header, *rows]).encode("utf-8-sig")))
    assert (list(frame.columns), list(frame[name])) == ([*header.split(","), name], [message] * 2)
    assert "no name for its last column" in caplog.text


def test_nfdumps_text_is_refused_with_the_way_out(tmp_path):
    lines = "Date first seen          Duration Proto   Bytes\n2025-03-17 08:00:13.000     8.802 UDP     2.3 M\n"
    with pytest.raises(InputError, match="-o csv"):
        read_frame(saved(tmp_path, lines))


def test_gap_words_give_the_scores_of_empty_cells_and_are_remembered(ocad):
    clean = flows(400).assign(duration=lambda rows: rows.duration.mask(rows.index % 9 == 0))
    words = np.resize(["unavailable", " Bad Input", "-9999.0"], 400)
    worded = clean.assign(duration=clean.duration.astype(object).fillna(pd.Series(words)))
    clean.to_csv("clean.csv", index=False)
    worded.to_csv("worded.csv", index=False)
    ocad("train", *TRAIN, "data.train=worded.csv").refused("data.gap_words=['unavailable']")
    worded.loc[[9, 18], "duration"] = words[1:3]
    worded.to_csv("worded.csv", index=False)
    for name, keys in (("clean", []), ("worded", ["data.gap_words=[unavailable,bad input,-9999]"])):
        ocad("train", *TRAIN, f"data.train={name}.csv", *keys, f"output_dir={name}").succeeded()
        ocad("score", f"detector={name}", f"input={name}.csv", f"output={name}.out.csv").succeeded()
    expected = list(read_scores("clean.out.csv").score)
    assert list(read_scores("worded.out.csv").score) == expected
    assert list(Detector.load("worded").score(worded)) == pytest.approx(expected, rel=1e-5)
    assert "duration" in fitted(worded, gap_words=["unavailable", "bad input", -9999]).encoder.units
    ocad("score", "detector=clean", "input=worded.csv").refused("gap_words")
    ocad("score", "detector=clean", "input=worded.csv", "gap_words=[unavailable,bad input]").succeeded()


def test_all_mixed_columns_are_named_at_once(ocad, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", 2000)
    rows = flows(300).astype(object)
    rows.loc[5, "duration"], rows.loc[6, "packets"], rows.loc[290, "bytes"] = "$LATEST", "few", "many"
    rows.to_csv("mixed.csv", index=False)
    advice = "data.categorical=['duration','packets','bytes']"
    ocad("train", *TRAIN, "data.train=mixed.csv").refused("2 more column(s)", "line 292", advice)
    flows(300).assign(label=0, attack_type="none").to_csv("labels.csv", index=False)
    ocad("train", *TRAIN, "data.train=labels.csv").refused("data.drop=['label','attack_type']")


@pytest.mark.parametrize("keys", [[], ["data.entity=host", "data.window=5m"], ["data.time=ts"]])
def test_training_skips_damaged_rows_as_scoring_does(ocad, keys):
    header, *lines = connections(2, hosts=4).to_csv(index=False).splitlines()
    damaged = ["1,2", "1699999300,10.0.0.1,198.51.100.1,80,SF,lots", *["7,10.0.0.1,198.51.100.1,80,SF,5"] * bool(keys)]
    for name, more in (("clean", []), ("damaged", damaged)):
        Path(f"{name}.csv").write_text("\n".join([header, *lines[:300], *more, *lines[300:]]))
        outcome = ocad("train", *TRAIN, *keys, f"data.train={name}.csv", "data.bad_rows=skip", f"output_dir={name}")
        assert f"Skipped {len(more)} damaged row(s)" in outcome.succeeded().err
    assert list(read_scores("damaged/scores.csv").score) == list(read_scores("clean/scores.csv").score)
    ocad("train", *TRAIN, *keys, "data.train=damaged.csv").refused("line 302", "data.bad_rows=skip")


def test_a_log_without_a_header_makes_the_windows_of_one_with(tmp_path):
    records, windows = connections(2).set_axis([f"column_{number}" for number in range(1, 7)], axis=1), []
    for header in (True, False):
        records.to_csv(tmp_path / f"{header}.csv", index=False, header=header)
        windows.append(UserTable(train=tmp_path / f"{header}.csv", window="1m").train.rows.whole().batch.to_pandas())
    pd.testing.assert_frame_equal(*windows)


def test_an_identifier_that_varies_like_a_category_is_pointed_out(ocad):
    flows(300).assign(rule_id=np.resize(["E1", "E7", "E9"], 300), flow_id=range(300)).to_csv("ids.csv", index=False)
    assert "data.categorical=['rule_id']" in ocad("train", *TRAIN, "data.train=ids.csv").succeeded().err


def test_a_csv_with_objects_is_scored_and_a_broken_one_is_a_damaged_row(ocad):
    rows = flows(300)
    table = pd.DataFrame({"topic": "t", "body": map(json.dumps, rows.to_dict("records"))})
    table.to_csv("whole.csv", index=False)
    table[:0].to_csv("none.csv", index=False)
    table.assign(body=table.body.where(table.index != 7, '{"host": "10')).to_csv("broken.csv", index=False)
    ocad("train", *TRAIN, "data.train=whole.csv", "output_dir=run").succeeded()
    ocad("score", "detector=run", "input=broken.csv").refused("line 9, column body", "not whole JSON")
    ocad("score", "detector=run", "input=[none.csv,broken.csv]", "bad_rows=skip", "output=out.csv").succeeded()
    expected = Detector.load("run").score(rows.add_prefix("body.").assign(topic="t").drop(7))
    assert list(read_scores("out.csv").score) == pytest.approx(expected, rel=1e-5)


def test_a_sensor_that_is_mostly_a_word_is_pointed_out(tmp_path, caplog):
    read_frame(saved(tmp_path, "n,flow\n" + "".join(f"1,{n}.5\n2,Bad Input\n3,Bad Input\n" for n in range(30))))
    assert "If 'Bad Input' stands for a missing value, name it with data.gap_words" in caplog.text
