from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from ocad import Detector
from ocad.data.table import UserTable
from ocad.models.catalogue import MODELS
from ocad.tables import text
from ocad.training import Loop, fit
from tests.making import flows
from tests.running import read_json, read_scores, run_process


@pytest.fixture
def score(ocad, detector_file, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", 2000)
    rows = flows(200, seed=9)
    rows.loc[[10, 150, 151], ["bytes", "host"]] = [[10**6, "10.9.9.9"], [10**14, "10.8.8.8"], [10**10, "10.9.9.9"]]
    rows.to_csv("new.csv", index=False)
    return lambda *arguments: ocad("score", f"detector={detector_file}", *arguments)


def test_scores_come_in_input_order_with_kept_columns_and_reasons(score, detector):
    score("input=new.csv", "output=out.csv", "keep=[packets]", "explain=1", "summary=summary.json").succeeded()
    out, rows = read_scores("out.csv"), pd.read_csv("new.csv")
    assert (
        list(out) == "row score p_value anomaly packets host reason_1 value_1 normal_1 share_1 row_fingerprint".split()
    )
    assert out.row.tolist() == list(range(200))
    np.testing.assert_array_equal(out.score, detector.score(rows))
    assert out.host.equals(rows.host)
    assert (out.reason_1.notna() == out.anomaly).all()
    assert (out.reason_1[150], float(out.value_1[150])) == ("bytes", 1e14)
    assert float(out.normal_1[150]) in flows(1500).bytes.tolist()
    assert read_json("summary.json").items() >= {"rows": 200, "alerts": out.anomaly.sum(), "drift": False}.items()


def test_top_lists_the_worst_alerts_with_their_file_and_line(score):
    flows(5).assign(bytes=[100, 100, 100, 10**18, 100]).to_csv("other (1).csv", index=False)
    score("input=[new.csv,other (1).csv]", "output=out.csv", "top=3").succeeded()
    worst = read_scores("out.csv")[["row", "source", "line"]].to_numpy().tolist()
    assert worst == [[203, "other (1).csv", 5], [150, "new.csv", 152], [151, "new.csv", 153]]


def test_by_gives_each_groups_worst_alert_and_its_count(score):
    score("input=new.csv", "output=out.parquet", "by=[host]", "top=2", "explain=1").succeeded()
    groups = pd.read_parquet("out.parquet")[["host", "row", "alerts", "reason_1"]].to_numpy().tolist()
    assert groups == [["10.8.8.8", 150, 1, "bytes"], ["10.9.9.9", 151, 2, "bytes"]]


def test_odd_values_are_counted_and_shown_as_text(score):
    flows(3).assign(service=["=cmd()", "web", "web"], duration=[20, np.inf, np.nan]).to_csv("odd.csv", index=False)
    outcome = score("input=odd.csv", "output=out.csv", "explain=5", "summary=summary.json", "fpr=0.9").succeeded()
    counts = {"unseen": {"service": 1}, "infinite": {"duration": 1}, "missing": {"duration": 1}}
    assert read_json("summary.json").items() >= counts.items()
    assert "Unseen categories: 1 in service" in outcome.err
    assert ",service,'=cmd()," in Path("out.csv").read_text()


def test_standard_input_scores_to_standard_output(score, detector_file, tmp_path):
    piped = run_process(
        "score", f"detector={detector_file}", "input=-", cwd=tmp_path, input=Path("new.csv").read_bytes()
    )
    assert piped.succeeded().out == score("input=new.csv").out


def test_alerts_change_the_exit_code_only_when_asked_and_no_rows_give_a_header(score):
    assert score("input=new.csv", "fail_on_alert=true").code == 3
    Path("denied.csv").write_text("Access denied\n")
    score("input=denied.csv").refused("lacks 5 of the 5 columns")
    flows(0).to_csv("none.csv", index=False)
    assert (
        score("input=none.csv", "fail_on_alert=true").succeeded().out == "row,score,p_value,anomaly,row_fingerprint\n"
    )
    assert score("input=none.csv", "by=[host]").succeeded().out.endswith("host,alerts,row_fingerprint\n")


def test_a_bad_row_deep_in_a_file_leaves_the_old_output(score):
    Path("out.csv").write_text("yesterday")
    Path("new.csv").write_text(Path("new.csv").read_text() + "10.0.0.1,20,3,many,1,web\n")
    score("input=new.csv", "output=out.csv").refused("new.csv, line 202, column bytes: 'many'")
    assert sorted(path.name for path in Path().iterdir()) == ["new.csv", "out.csv"]
    assert Path("out.csv").read_text() == "yesterday"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Give input="),
        (["input=gone.csv"], "There is no file gone.csv"),
        (["input=new.csv", "output=new.csv"], "also an input"),
        (["input=new.csv", "keep=[hots]"], "no column hots"),
        (["input=new.csv", "explian=2"], "Did you mean explain?"),
        (["input=new.csv", "device=cuda"], "device=cuda cannot be used"),
        (["input=new.csv", "device=gpu"], "device=gpu cannot be used"),
        (["input=new.csv", "--config-dir"], "needs a folder"),
        (["input=new.csv", "top=0"], "top=0"),
        (["input=new.csv", "fpr=2"], "fpr=2"),
    ],
)
def test_a_mistake_is_named(score, arguments, message):
    score(*arguments).refused(message)


def test_drift_is_announced_and_calibration_ends_it(score, ocad, detector, detector_file):
    for seed, name in enumerate(("week.csv", "day.csv")):
        flows(2000, seed + 20).assign(duration=lambda table: table.duration + 14).to_csv(name, index=False)
    assert "far more rows are flagged" in score("input=day.csv", "output=before.csv").succeeded().err
    calibrate = ["calibrate", f"detector={detector_file}", "input=week.csv", "output=new.safetensors"]
    ocad(*calibrate).succeeded()
    ocad(*calibrate).refused("overwrite=true")
    assert (
        "far more" not in ocad("score", "detector=new.safetensors", "input=day.csv", "output=after.csv").succeeded().err
    )
    assert read_scores("after.csv").anomaly.mean() == pytest.approx(0.05, abs=0.02)
    assert read_scores("after.csv").score.equals(read_scores("before.csv").score)
    assert Detector.load(detector_file).threshold == detector.threshold


@pytest.mark.parametrize("model", ["theory", "graded"])
@pytest.mark.parametrize(
    "table",
    [
        {"train": "unsw_nb15.csv.gz", "label": "label", "group": "attack_cat"},
        {"train": "cicids2017_benign.csv.gz", "label": "Label"},
    ],
    ids=["unsw", "cic"],
)
def test_the_column_that_was_pushed_is_the_first_reason(real, table, model):
    """Beyond the range, the guard alone can name the column. At its edge, only the network's gradients can."""
    data = UserTable(**table | {"train": str(real(f"tables/{table['train']}"))})
    detector = fit(MODELS[model](), data, Loop(max_epochs=3)).detector
    normal = detector.encoder.read(data.test.rows[~data.test.is_anomaly].spread(800).whole())
    normal = normal[:, ~detector.calibration.flags(detector.score_values(normal))]
    numeric = [index for index, column in enumerate(detector.encoder.columns) if column.kind == "numeric"]
    for where, ranges in (("beyond", [1, 3, 30]), ("inside", [0])):
        values, generator = normal.copy(), np.random.default_rng(0)
        pushed = generator.choice(numeric, values.shape[1])
        for row, index in enumerate(pushed):
            column = detector.encoder.columns[index]
            values[index, row] = column.high + generator.choice(ranges) * (column.high - column.low)
        flagged = detector.calibration.flags(detector.score_values(values))
        share = (detector.blame(values[:, flagged]).shares.argmax(axis=1) == pushed[flagged]).mean()
        print(f"{where}: {flagged.sum()} of {len(flagged)} rows flagged, {share:.1%} with the right first reason")
        assert flagged.sum() > (100 if where == "beyond" else 30)
        assert share >= (0.9 if where == "beyond" else 0.8)
