import json
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from ocad.scoring.calibration import Calibration
from ocad.triage.cases import priorities
from tests.making import connections, flows, scan
from tests.running import read_json, read_scores
from tests.watch.logs import barely_trained

START = 1_699_999_200
HOSTILE = "<script>alert(1)</script><img src=x>"


@pytest.fixture
def day(ocad):
    """One host scans twice, and the first file ends in the middle of the first scan."""
    scans = [scan("10.0.0.3", START + 2700, 1200, 1200), scan("10.0.0.3", START + 6600), scan(HOSTILE, START, 90, 90)]
    records = pd.concat([connections(2, seed=3), *scans]).sort_values("ts")
    for name, part in records.groupby(np.where(records.ts < START + 3700, "a.csv", "b.csv")):
        part.to_csv(name, index=False)


def test_neither_one_odd_window_nor_volume_wins():
    generator = np.random.default_rng(0)
    scores = {
        "persistent": np.r_[generator.normal(size=200), np.full(40, 5)],
        "one wild window": np.r_[generator.normal(size=239), 1e9],
        "busy": generator.normal(size=100_000),
    }
    entities = np.repeat(range(3), list(map(len, scores.values())))
    calibration = Calibration(np.sort(generator.normal(size=2000)), 0.05)
    found = priorities(entities, calibration.surprises(np.concatenate(list(scores.values()))))
    assert found[0] > found[1] > found[2]


def test_alerts_join_into_episodes_that_lead_back_to_their_lines(ocad, windows_file, day):
    keys = ["input=[a.csv,b.csv]", "by=[host]", "explain=2", "episodes=episodes.jsonl", "output=hosts.csv"]
    ocad("score", f"detector={windows_file}", *keys).succeeded()
    hosts = read_scores("hosts.csv")
    assert hosts.host[0] == "10.0.0.3"
    assert hosts.host.is_unique
    assert hosts.priority.is_monotonic_decreasing
    episodes = [json.loads(line) for line in Path("episodes.jsonl").read_text().splitlines()]
    first = min(episodes[:2], key=lambda episode: episode["episode_start"])
    assert (first["episode_start"], first["episode_end"]) == ("2023-11-14T22:45:00Z", "2023-11-14T23:05:00Z")
    assert (first["episode_alerts"], first["windows"]) == (4, 24)
    spans = []
    for name in ("a.csv", "b.csv"):
        lines = pd.read_csv(name).query("host == '10.0.0.3' and @START + 2700 <= ts < @START + 3900").index + 2
        spans.append(f"{name}:{lines.min()}-{lines.max()}")
    assert first["lines"] == "; ".join(spans)


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        self.feed(Path(path).read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name in ("href", "src")]

    def handle_data(self, data):
        self.text += data


def test_the_page_stands_alone_and_keeps_a_logs_text_as_text(ocad, windows_file, day):
    ocad("score", f"detector={windows_file}", "input=[a.csv,b.csv]", "report=page.html", "output=all.csv").succeeded()
    page = Page("page.html")
    assert not {"img", "link"} & set(page.tags)
    assert page.tags.count("script") == 2  # its own, and what that searches
    assert all(link.startswith("#") for link in page.links)
    assert page.text.index("10.0.0.3") < page.text.index(HOSTILE)
    assert "distinct dst_port" in page.text
    assert "svg" in page.tags


def test_a_log_without_rows_gives_empty_lists(ocad, windows_file):
    connections(1)[:0].to_csv("none.csv", index=False)
    keys = ["input=none.csv", "by=[host]", "report=page.html", "episodes=episodes.csv", "output=hosts.csv"]
    ocad("score", f"detector={windows_file}", *keys).succeeded()
    assert read_scores("hosts.csv").empty
    assert "Nothing is flagged" in Page("page.html").text


def test_drift_names_the_columns_that_moved_and_no_other(ocad, detector_file):
    rows = flows(2000, seed=4)
    rows.assign(duration=rows.duration + 9, service=rows.service.replace("web", "quic")).to_csv("new.csv", index=False)
    keys = ["input=new.csv", "output=out.csv", "summary=summary.json", "report=page.html", "by=[host]"]
    outcome = ocad("score", f"detector={detector_file}", *keys).succeeded()
    moved = {move["column"]: (move["change"], move["condition"]) for move in read_json("summary.json")["moved"]}
    assert moved.keys() == {"duration", "service"}
    assert moved["duration"][0] == "higher"
    assert "duration is higher" in outcome.err
    assert "duration is higher" in Page("page.html").text


def test_a_reason_about_a_port_gives_the_port(ocad):
    generator = np.random.default_rng(0)
    ports = np.r_[generator.choice([443, 80], 990), generator.integers(2000, 40_000, 10)]
    barely_trained(pd.DataFrame({"dst_port": ports, "size": generator.random(1000)})).save("d.safetensors")
    Path("new.csv").write_text("dst_port,size\n4444,0.5\n")
    ocad("score", "detector=d.safetensors", "input=new.csv", "explain=1", "output=out.csv").succeeded()
    assert read_scores("out.csv")[["reason_1", "value_1"]].values.tolist() == [["dst_port", 4444]]


@pytest.mark.parametrize("rule", ["10.0.0.3  # our scanner", "10.0.0.2/31", "host=10.0.0.3"])
def test_an_allowed_entity_is_silenced_and_counted(ocad, windows_file, day, rule):
    Path("allow.txt").write_text(f"# known\r\n{rule}\r\n", encoding="utf-8-sig")
    keys = [f"detector={windows_file}", "input=[a.csv,b.csv]"]
    ocad("score", *keys, "output=all.csv").succeeded()
    ocad("score", *keys, "allow=allow.txt", "output=rest.csv", "summary=summary.json").succeeded()
    before, after = read_scores("all.csv"), read_scores("rest.csv")
    is_known = before.host.isin(["10.0.0.3", "10.0.0.2"] if "/" in rule else ["10.0.0.3"])
    assert list(after.anomaly) == list(before.anomaly.where(~is_known, 0))
    assert read_json("summary.json")["silenced_alerts"] == before.anomaly[is_known].sum() >= 6


@pytest.mark.parametrize("rule", ["host=10.0.0.3 & state=REJ", "host=10.0.0.3&dst_port=1000-9999"])
def test_allowed_records_are_in_no_window(ocad, windows_file, day, rule):
    Path("allow.txt").write_text(rule)
    keys = [f"detector={windows_file}", "input=[a.csv,b.csv]", "allow=allow.txt", "by=[host]", "output=hosts.csv"]
    ocad("score", *keys, "summary=summary.json").succeeded()
    assert read_scores("hosts.csv").host[0] == HOSTILE
    assert read_json("summary.json")["silenced_records"] == 1800


@pytest.mark.parametrize(
    ("rule", "phrase"),
    [("10.0.0.0/40", "line 1"), ("10.0.0.1, 10.0.0.2", "one a line"), ("stat=REJ", "Did you mean state")],
)
def test_a_rule_that_could_match_nothing_is_refused(ocad, windows_file, day, rule, phrase):
    Path("allow.txt").write_text(rule)
    ocad("score", f"detector={windows_file}", "input=a.csv", "allow=allow.txt").refused(phrase)


def test_calibrating_on_a_list_of_alerts_points_to_feedback(ocad, windows_file, day):
    ocad("score", f"detector={windows_file}", "input=a.csv", "top=30", "output=alerts.csv").succeeded()
    ocad("calibrate", f"detector={windows_file}", "input=alerts.csv", "output=new").refused("data.feedback")
