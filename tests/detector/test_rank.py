from pathlib import Path

import pandas as pd
import pytest

from ocad import Detector, InputError
from tests.making import connections, flows, scan
from tests.running import read_scores

PLACES = ["source", "line", "lines"]


@pytest.fixture
def records(ocad):
    records = pd.concat([connections(2, seed=3), scan("10.0.0.3", 1_700_002_200), scan("10.0.0.9", 1_699_999_200, 90)])
    records.to_csv("log.csv", index=False)
    return records


def test_hosts_are_ranked_as_the_command_ranks_them(ocad, windows_file, records):
    ocad("score", f"detector={windows_file}", "input=log.csv", "by=[host]", "explain=2", "output=a.parquet").succeeded()
    detector, expected = Detector.load(windows_file), pd.read_parquet("a.parquet")
    assert expected.host[0] == "10.0.0.3"
    for source in ("log.csv", Path("log.csv"), ["log.csv"]):
        pd.testing.assert_frame_equal(detector.rank(source, by=["host"], explain=2), expected)
    for rows in (records, records.to_dict("records")):
        pd.testing.assert_frame_equal(
            detector.rank(rows, explain=2).drop(columns=PLACES), expected.drop(columns=PLACES)
        )


def test_single_rows_are_grouped_as_the_command_groups_them(ocad, detector, detector_file):
    rows = flows(500, seed=2)
    rows.to_csv("rows.csv", index=False)
    keys = ["input=rows.csv", "by=[host,service]", "top=4", "keep=[bytes]", "output=a.parquet"]
    ocad("score", f"detector={detector_file}", *keys).succeeded()
    ranked = detector.rank("rows.csv", ["host", "service"], top=4, keep="bytes")
    pd.testing.assert_frame_equal(ranked, pd.read_parquet("a.parquet"))
    flagged = rows[detector.predict(rows) == 1]
    assert detector.rank(rows, "host").set_index("host").alerts.to_dict() == flagged.host.value_counts().to_dict()


def test_an_allowed_host_is_not_ranked(windows_file, records):
    Path("allow.txt").write_text("host=10.0.0.3 & state=REJ")
    assert Detector.load(windows_file).rank(records, allow="allow.txt", top=1).host.tolist() == ["10.0.0.9"]


def test_windows_that_were_extracted_are_ranked_too(ocad, windows_file, records):
    ocad("extract", f"detector={windows_file}", "input=log.csv", "output=windows.parquet").succeeded()
    detector, shown = Detector.load(windows_file), ["host", "priority", "episode_start", "episode_end"]
    pd.testing.assert_frame_equal(
        detector.rank(pd.read_parquet("windows.parquet"))[shown], detector.rank(records)[shown]
    )


@pytest.mark.parametrize("column", ["records", "window_start", "total bytes"])
def test_any_column_of_the_windows_can_group_them(ocad, windows_file, records, column):
    keys = ["input=log.csv", f"by=[{column}]", "report=page.html", "output=groups.csv"]
    ocad("score", f"detector={windows_file}", *keys).succeeded()
    assert read_scores("groups.csv")[column].is_unique
    assert len(read_scores("groups.csv")) > 1


@pytest.mark.parametrize(
    ("keys", "phrase"), [({}, "by="), ({"by": "hots"}, "Did you mean host"), ({"by": "host", "top": 0}, "top is 0")]
)
def test_a_mistake_in_ranking_is_named(detector, keys, phrase):
    with pytest.raises(InputError, match=phrase):
        detector.rank(flows(5), **keys)
