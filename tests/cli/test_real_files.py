"""Files as their tools write them, from training to scores."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from ocad import Detector
from ocad.tables import Role
from tests.making import QUICK, flows, labelled_flows
from tests.running import read_json, read_scores


@pytest.fixture
def train(ocad):
    return lambda name, *keys: ocad(
        "train", "data=table", "model=theory", f"data.train={name}", *QUICK, "output_dir=run", *keys
    )


@pytest.fixture
def scores(ocad):
    def of(content):
        Path("new").write_text(content)
        ocad("score", "detector=run", "input=new", "output=out.csv").succeeded()
        return read_scores("out.csv").score.tolist()

    return of


def zeek(fields, types, rows):
    return "\n".join(["#separator \\x09", f"#fields\t{fields}", f"#types\t{types}", *rows, ""])


@pytest.mark.parametrize("separator", ["\t", ";"])
def test_the_detector_remembers_its_decimal_mark(train, scores, separator):
    Path("a").write_text(
        f"n{separator}price\n" + "".join(f"2.{n * 37 % 900 + 100}{separator}{n % 9},5\n" for n in range(99))
    )
    train("a").succeeded()
    expected = Detector.load("run").score(pd.DataFrame({"n": [2000], "price": [4]})).tolist()
    assert scores(f"n{separator}price\n2.000{separator}4\n") == scores("n,price\n2000.0,4.000\n") == expected


def test_a_number_that_reads_two_ways_gets_a_note(train):
    Path("a").write_text("n\tm\n" + "".join(f"2.{n * 37 % 900 + 100}\t{n % 9}\n" for n in range(99)))
    assert "data.decimal=" in train("a").succeeded().err


def test_the_detector_remembers_its_units(train, scores, ocad):
    Path("a").write_text("wait,cpu\n" + "".join(f"{n * 37 % 900} ms,{n % 9}.5%\n" for n in range(99)))
    train("a").succeeded()
    assert scores("wait,cpu\n5 ms,3.5%\n") == scores("wait,cpu\n5,3.5\n")
    assert scores("wait,cpu\n0.5 s,3.5%\n") == scores("wait,cpu\n500,3.5\n")
    Path("new").write_text("wait,cpu\n5 kg,3.5%\n")
    ocad("score", "detector=run", "input=new").refused("'5 kg'", "the unit ms")


@pytest.mark.parametrize("trained_on", ["log", "json"])
def test_zeeks_booleans_are_the_same_in_its_logs_and_its_json(train, scores, trained_on):
    rows = [(n * 37 % 900, n % 3 == 0) for n in range(99)]
    log = zeek("size\tlocal", "count\tbool", [f"{size}\t{'T' if local else 'F'}" for size, local in rows])
    json = pd.DataFrame(rows, columns=["size", "local"]).to_json(orient="records", lines=True)
    Path("a").write_text(log if trained_on == "log" else json)
    train("a").succeeded()
    assert scores(log) == scores(json)


def test_iot23_trains_with_its_labels_and_zeeks_history(train):
    labels = ["Benign   -"] * 40 + ["Malicious   Scan"] * 10
    rows = [
        f"C{n}\t{n * 37 % 900}\tSh{'ADdFf'[n % 5]}{'rRtTc'[n // 10]}\tC{n % 2}   {label}"
        for n, label in enumerate(labels)
    ]
    types = "string\tcount\tstring\tset[string]   string   string"
    Path("a").write_text(zeek("uid\tsize\thistory\ttunnel_parents   label   detailed-label", types, rows))
    train("a", "data.label=label").succeeded()
    roles = [Role.IDENTIFIER, Role.NUMBER, Role.CATEGORY, Role.IDENTIFIER, Role.LABEL, Role.DROPPED]
    assert list(Detector.load("run").encoder.roles.values()) == roles


def test_a_port_in_hexadecimal_is_that_port(train, scores):
    Path("a").write_text(
        "Dport,size\n" + "".join(f"{['80', '53', '0x0008'][n % 3]},{n * 37 % 900}\n" for n in range(99))
    )
    train("a").succeeded()
    assert scores("Dport,size\n0x0008,5\n") == scores("Dport,size\n8,5\n") != scores("Dport,size\n9,5\n")


@pytest.mark.parametrize("name", ["changepoint", "ATT_FLAG"])
def test_a_second_label_trains_with_a_warning(train, name):
    labelled_flows().assign(**{name: lambda rows: (rows.packets == 7).astype(int)}).to_csv("a", index=False)
    assert f"data.drop=['{name}']" in train("a", "data.label=kind").succeeded().err


@pytest.mark.parametrize("placeholder", ["No Label", ""])
def test_a_label_that_holds_none_is_left_out(train, placeholder):
    flows(99).assign(Label=placeholder).to_csv("a", index=False)
    assert "Left out column Label" in train("a").succeeded().err


def test_the_label_may_stand_in_the_test_file_alone(train):
    flows(200).to_csv("a", index=False)
    labelled_flows(seed=1).to_csv("b", index=False)
    train("a", "data.test=b", "data.label=knd").refused("no column knd")
    train("a", "data.test=b", "data.label=kind").succeeded()
    assert read_json("run/metrics.json")["anomalies"] == 80


def test_no_terminal_code_reaches_any_output(train, ocad):
    rows = labelled_flows().replace({"long": "\x1b[2Jlong", "web": "w\x9b1m"}).rename(columns={"bytes": "b\x1b[2J"})
    rows.assign(user_id=[f"\x1b]0;{n}\x07" for n in np.arange(len(rows))]).to_csv("a", index=False)
    outcomes = [train("a", "data.label=kind").succeeded(), ocad("report", "runs=run").succeeded()]
    ocad("score", "detector=run", "input=a", "output=out.csv", "explain=3").succeeded()
    files = [
        Path("out.csv"),
        *(path for path in Path("run").iterdir() if path.suffix in (".log", ".csv", ".html", ".md")),
    ]
    for text in [*(each.out + each.err for each in outcomes), *(path.read_text() for path in files)]:
        assert not set(text) & set("\x1b\x9b\x07")
    assert "\\x1b]0;5\\x07" in Path("out.csv").read_text()
