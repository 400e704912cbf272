import numpy as np
import pandas as pd
import pytest

from ocad import Detector
from ocad.data import UserTable
from tests.making import connections, flows, scan
from tests.running import read_scores

TRAIN = ["data=table", "data.train=normal.csv", "logger=none", "fpr=0.02"]


def backups(seed):
    rows = flows(30, seed)
    return rows.assign(duration=rows.duration + 25)


def leaks(seed):
    rows = flows(30, seed)
    return rows.assign(bytes=rows.bytes + 9000)


@pytest.mark.parametrize(("model", "listing"), [("graded", "top=100"), ("theory", "explain=1")])
def test_false_alerts_are_learnt_as_normal_without_hiding_the_true_ones(ocad, model, listing):
    flows(1500).to_csv("normal.csv", index=False)
    pd.concat([backups(1), leaks(2), flows(40, 3)]).to_csv("today.csv", index=False)
    ocad("train", *TRAIN, f"model={model}", "output_dir=before").succeeded()
    ocad("score", "detector=before", "input=today.csv", listing, "output=alerts.csv").succeeded()
    alerts = read_scores("alerts.csv")
    alerts.assign(Verdict=np.select([alerts.row < 30, alerts.row < 60], ["FALSE", "true"], "")).to_csv(
        "seen.csv", index=False
    )
    keys = [*TRAIN, f"model={model}", "data.feedback=seen.csv", "output_dir=after"]
    if listing == "explain=1":
        ocad("train", *keys).refused("data.feedback_from")
        keys.append("data.feedback_from=today.csv")
    assert "30 seen anomalies" in ocad("train", *keys).succeeded().out
    before, after = Detector.load("before"), Detector.load("after")
    assert before.predict(backups(4)).mean() > 0.9
    assert after.predict(backups(4)).mean() < 0.35
    assert after.predict(leaks(5)).mean() > 0.9
    assert after.predict(flows(1000, 6)).mean() < 0.06


def test_a_verdict_on_a_host_holds_for_its_episode(ocad):
    connections().to_csv("normal.csv", index=False)
    backup = scan("10.0.0.5", 1_700_001_000, 900, 1800).assign(dst_port=873, state="SF", bytes=90_000)
    pd.concat([connections(2, seed=1), backup, scan("10.0.0.3", 1_700_001_000)]).to_csv("today.csv", index=False)
    keys = [*TRAIN, "model=graded", "data.entity=host", "data.window=5m"]
    listing = ["input=today.csv", "by=[host]", "output=hosts.csv"]
    ocad("train", *keys, "output_dir=before").succeeded()
    ocad("score", "detector=before", *listing).succeeded()
    hosts = read_scores("hosts.csv")
    assert set(hosts.host[:2]) == {"10.0.0.5", "10.0.0.3"}
    hosts.assign(verdict=hosts.host.map({"10.0.0.5": "false", "10.0.0.3": "true"})).to_csv("seen.csv", index=False)
    ocad("train", *keys, "data.feedback=seen.csv", "output_dir=after").succeeded()
    ocad("score", "detector=after", *listing).succeeded()
    alerts = read_scores("hosts.csv").set_index("host").alerts
    assert alerts.index[0] == "10.0.0.3"
    assert alerts.get("10.0.0.5", 0) <= 1
    connections(2, seed=9).to_csv("today.csv", index=False)
    ocad("train", *keys, "data.feedback=seen.csv", "output_dir=changed").refused("as it was scored")


def test_calibrating_on_alerts_points_to_feedback(ocad, detector, detector_file):
    normal = flows(1000, 1)
    for name, rows in {"alerts": normal[detector.predict(normal) == 1][:30], "normal": normal[:30]}.items():
        rows.to_csv(f"{name}.csv", index=False)
        outcome = ocad("calibrate", f"detector={detector_file}", f"input={name}.csv", f"output={name}.safetensors")
        assert ("data.feedback" in outcome.succeeded().err) == (name == "alerts")


def test_rows_are_found_again_behind_a_damaged_one(ocad):
    flows(300).to_csv("normal.csv", index=False)
    today = flows(20, seed=1).astype({"duration": object})
    today.loc[3, "duration"] = "soon"
    today.to_csv("today.csv", index=False)
    pd.DataFrame({"row": [9], "verdict": ["true"]}).to_csv("seen.csv", index=False)
    (known,) = UserTable(train="normal.csv", feedback="seen.csv", feedback_from="today.csv").prepared_set.known
    assert known.whole().numbers("duration").tolist() == [today.duration[10]]
