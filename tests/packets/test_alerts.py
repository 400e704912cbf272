import subprocess
from pathlib import Path

import dpkt
import pytest

from ocad import Detector
from ocad.data import UserTable
from tests.making import QUICK
from tests.packets.making import pcap, traffic
from tests.running import read_scores, script, wait_for


@pytest.fixture
def trained(ocad):
    Path("normal.pcap").write_bytes(pcap(traffic(600)))
    assert (
        "ordered split"
        in ocad("train", "data=table", "data.train=normal.pcap", *QUICK, "output_dir=run").succeeded().out
    )


@pytest.mark.usefixtures("trained")
def test_scores_of_a_capture_say_who_when_and_whether_it_is_warm(ocad):
    assert Detector.load("run").stage.jitter == "relative"
    ocad("score", "detector=run", "input=normal.pcap", "output=out.csv").succeeded()
    out, times = read_scores("out.csv"), [time for time, _ in traffic(600)]
    assert list(out)[4:] == ["time", "src", "dst", "src_port", "dst_port", "warming_up", "urgency", "row_fingerprint"]
    assert out.time[0].startswith("2023-11-14T22:13:20.")
    assert {"10.0.0.1", "::1"} <= set(out.src)
    assert out.warming_up.tolist() == [time < times[0] + 100 for time in times]
    assert out.score[480:].tolist() == read_scores("run/scores.csv").score.tolist()


@pytest.mark.parametrize("jitter", ["published", "relative"])
def test_a_detector_from_extracted_rows_reads_captures_the_same_way(ocad, jitter):
    Path("a.pcap").write_bytes(pcap(traffic(300)))
    ocad("extract", "input=a.pcap", "output=a.parquet", f"jitter={jitter}").succeeded()
    ocad("train", "data=table", "model=theory", "data.train=a.parquet", *QUICK, "output_dir=run").succeeded()
    for name in ("a.pcap", "a.parquet"):
        ocad("score", "detector=run", f"input={name}", f"output={name}.csv").succeeded()
    assert read_scores("a.pcap.csv").score.equals(read_scores("a.parquet.csv").score)


CHANGES = {
    "one dropped by key": (lambda rows: rows, ["H_L5_weight"]),
    "the slowest jitter dropped": (lambda rows: rows.drop(columns=list(rows.filter(like="HH_jit_L0.01"))), []),
    "columns reversed": (lambda rows: rows.iloc[:, ::-1], []),
    "later rows only": (lambda rows: rows[100:], []),
    "no names": (lambda rows: rows.set_axis([f"c{number}" for number in range(115)], axis=1), []),
}


def extract_and_change(ocad, jitter, change):
    """Writes `edited.csv`, and gives the columns to drop."""
    edit, dropped = CHANGES.get(change, (lambda rows: rows, []))
    Path("a.pcap").write_bytes(pcap(traffic(300) if change in CHANGES else traffic(300, start=5)))
    ocad("extract", "input=a.pcap", "output=a.csv", f"jitter={jitter}").succeeded()
    edit(read_scores("a.csv")).to_csv("edited.csv", index=False)
    return dropped


@pytest.mark.parametrize("jitter", ["published", "relative"])
@pytest.mark.parametrize("change", [*CHANGES, "a clock that starts near 0"])
def test_extracted_rows_show_their_jitter_whatever_became_of_their_columns(ocad, caplog, jitter, change):
    dropped = extract_and_change(ocad, jitter, change)
    assert UserTable(train="edited.csv", drop=dropped).stage.jitter == jitter
    assert (f"show jitter={jitter}" in caplog.text) == (change != "no names")


@pytest.mark.parametrize(
    ("jitter", "change"),
    [
        ("published", "one dropped by key"),
        ("relative", "the slowest jitter dropped"),
        ("published", "columns reversed"),
    ],
)
def test_a_detector_from_changed_rows_finds_their_capture_normal(ocad, jitter, change):
    keys = ["data.train=edited.csv", f"data.drop={extract_and_change(ocad, jitter, change)}", "output_dir=run"]
    ocad("train", "data=table", "model=theory", *keys, *QUICK).succeeded()
    assert Detector.load("run").stage.jitter == jitter
    ocad("score", "detector=run", "input=a.pcap", "output=out.csv").succeeded()
    assert read_scores("out.csv").anomaly[100:].mean() < 0.2


@pytest.mark.usefixtures("trained")
def test_a_piped_capture_is_scored_as_it_arrives():
    packets, out = traffic(20, seed=1), Path("out.csv")
    command = [script("score"), "detector=run", "input=-"]
    with out.open("wb") as file, subprocess.Popen(command, stdin=subprocess.PIPE, stdout=file, bufsize=0) as process:
        process.stdin.write(pcap(packets[:3]))
        wait_for(lambda: out.read_text().count("\n") == 4)
        process.stdin.write(pcap(packets[3:])[24:])
    assert (process.returncode, len(read_scores(out))) == (0, 20)


def test_a_kitsune_detector_scores_a_capture(ocad, real):
    ocad(
        "train", "data=kitsune", f"data.root={real('kitsune_sample')}", "data.train_rows=1391", *QUICK, "output_dir=run"
    ).succeeded()
    ocad(
        "score", "detector=run", f"input={real('packets/mirai_attack_10000.pcap')}", "output=out.csv", "by=[src]"
    ).succeeded()
    assert Detector.load("run").stage.jitter == "published"
    assert read_scores("out.csv").src[0].startswith("192.168.")


@pytest.mark.parametrize("jitter", ["published", "relative"])
def test_mirai_is_flagged_and_later_benign_packets_are_not(ocad, real, jitter):
    benign = real("packets/mirai_first_10000.pcap")
    with benign.open("rb") as file:
        packets = list(dpkt.pcap.Reader(file))
    Path("first.pcap").write_bytes(pcap(packets[:7000]))
    Path("later.pcap").write_bytes(pcap(packets[7000:]))
    ocad(
        "train", "data=table", "data.train=first.pcap", f"data.jitter={jitter}", "logger=none", "output_dir=run"
    ).succeeded()
    rates = {}
    for name, path in (("attack", real("packets/mirai_attack_10000.pcap")), ("later", benign), ("cold", "later.pcap")):
        ocad("score", "detector=run", f"input={path}", "output=out.csv").succeeded()
        rates[name] = float(read_scores("out.csv").anomaly[7000 * (name == "later") :].mean())
    print(rates)
    assert rates["attack"] >= 0.8
    assert rates["later"] <= 0.1
