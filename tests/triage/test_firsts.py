from contextlib import chdir
from functools import cache
from pathlib import Path

import pandas as pd
import pytest

from ocad import Detector
from ocad.data import UserTable
from ocad.detector.sharing import for_sharing
from ocad.models import GradedClassifier
from ocad.training import fit
from ocad.watch.output import Appender
from tests.making import auth_log, readings, sudo
from tests.running import read_json, read_scores
from tests.watch.logs import Killed, barely_trained

DAYS = 3 * 86_400
AUDIT = "<*> : TTY=pts/<*> ; PWD=<*> ; USER=root ; COMMAND=/sbin/auditctl -D"
ODD = {
    50: sudo("ana"),
    120: sudo("cy", "/sbin/auditctl -D"),
    121: sudo("cy", "/sbin/auditctl -D"),
    200: sudo("bo", "/sbin/auditctl -D"),
    260: sudo("ana"),
}
LATER = auth_log(300, seed=1, start=DAYS, odd=ODD)
BY_USER = {"time": "time", "entity": "message.user"}
KEYS = {"rows": BY_USER, "windows": BY_USER | {"window": "10m"}, "entities": {"entity": "message.user"}, "plain": {}}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("firsts")

    @cache
    def train(kind):
        with chdir(folder):
            others = {at: f"session closed for user guest{at}" for at in range(9)} if kind == "entities" else {}
            Path(f"{kind}.log").write_text("".join(auth_log(3000, odd=others)))
            data = UserTable(train=f"{kind}.log", **KEYS[kind])
            fit(GradedClassifier(), data, fpr=0.01).detector.save(path := folder / f"{kind}.safetensors")
        return path

    return train


def firsts_of(ocad, detector, *keys, lines=LATER):
    Path("later.log").write_text("".join(lines))
    ocad("score", f"detector={detector}", "input=later.log", "output=out.csv", "firsts=firsts.csv", *keys).succeeded()
    return pd.read_csv("firsts.csv")


@pytest.mark.parametrize("adapt", ["true", "false"])
@pytest.mark.parametrize("kind", ["rows", "windows"])
def test_each_first_is_listed_once_with_its_line_and_its_row_is_an_alert_that_names_it(ocad, trained, kind, adapt):
    firsts = firsts_of(ocad, trained(kind), f"adapt={adapt}", "explain=1", "summary=summary.json")
    time = "time" if kind == "rows" else "window_start"
    assert list(firsts.columns[:8]) == ["row", "source", "line", "column", "value", "new_to", "message.user", time]
    assert sorted(firsts[["line", "new_to", "message.user"]].values.tolist()) == [
        [51, "entity", "ana"],
        [121, "all", "cy"],
        [201, "entity", "bo"],
    ]
    assert firsts.surprise.is_monotonic_decreasing
    assert set(firsts.value[firsts.line > 100]) == {AUDIT}
    assert read_json("summary.json")["firsts"] == 3
    rows = read_scores("out.csv").set_index("row").loc[firsts.row]
    assert list(rows.reason_1) == ["first kind of message"] * 3
    assert all(f"' for {user}, in " in said for user, said in zip(firsts["message.user"], rows.value_1, strict=True))


def test_without_a_time_a_new_kind_is_a_new_category_and_is_listed_once(ocad, trained):
    firsts = firsts_of(ocad, trained("plain"), "explain=1", "keep=[message]")
    assert firsts[["row", "value", "new_to", "message"]].values.tolist() == [[120, AUDIT, "all", ODD[120]]]
    alerts = read_scores("out.csv").query("anomaly == 1").set_index("row")
    assert alerts.loc[[120, 121, 200], ["reason_1", "value_1"]].values.tolist() == [["kind of message", AUDIT]] * 3
    assert sorted(firsts_of(ocad, trained("entities")).line) == [51, 121, 201]


def test_a_table_of_categories_knows_its_held_out_rows_and_lists_no_identifier():
    rows = pd.DataFrame({"id": [f"r{row}" for row in range(600)], "code": [f"c{row % 200}" for row in range(600)]})
    rows.loc[::20, "code"] = [f"once{row}" for row in range(30)]
    later = pd.concat([rows.assign(id=rows.id + "x"), pd.DataFrame({"id": ["a", "b"], "code": "u?token=hunter2"})])
    (first,) = barely_trained(rows).firsts(later).itertuples()
    assert (first.row, first.column, first.value[:15]) == (600, "code", "u?token=masked-")


@pytest.mark.parametrize("kind", ["rows", "windows"])
@pytest.mark.parametrize(("rule", "left"), [("ana", [121, 201]), (f'message="{AUDIT}"', [51])])
def test_allow_rules_take_out_an_entity_or_a_kind(ocad, trained, kind, rule, left):
    Path("allow.txt").write_text(rule)
    assert sorted(firsts_of(ocad, trained(kind), "allow=allow.txt").line) == left


@pytest.mark.parametrize("kind", ["rows", "windows", "plain"])
def test_an_allowed_record_does_not_hide_the_same_from_elsewhere(ocad, trained, kind):
    odd = {line: f"Accepted password for ana from {net}.0.0.3 port 22" for line, net in ((20, 10), (60, 10), (100, 6))}
    Path("allow.txt").write_text("message.address=10.0.0.3")
    firsts = firsts_of(ocad, trained(kind), "allow=allow.txt", lines=auth_log(130, seed=1, start=DAYS, odd=odd))
    assert list(firsts.line) == [101]
    assert read_scores("out.csv").anomaly[firsts.row[0]] == 1


@pytest.mark.parametrize("kind", ["rows", "windows", "plain"])
def test_a_first_that_was_marked_false_is_usual_after_training_and_a_true_one_is_not(ocad, trained, kind):
    lines = auth_log(300, seed=1, start=DAYS, odd={50: "Reloaded keys for user ana", 200: ODD[200]})
    firsts = firsts_of(ocad, trained(kind), "alerts_only=true", lines=lines).sort_values("line")
    alerts = pd.read_csv("out.csv")
    alerts.assign(verdict=alerts.row.map(dict(zip(firsts.row, ["false", "true"], strict=True)))).to_csv(
        "judged.csv", index=False
    )
    data = UserTable(train=trained(kind).with_name(f"{kind}.log"), feedback="judged.csv", **KEYS[kind])
    fit(GradedClassifier(), data, fpr=0.01).detector.save("taught.safetensors")
    assert list(firsts_of(ocad, "taught.safetensors", lines=lines).line) == [201]
    assert list(read_scores("out.csv").anomaly[firsts.row]) == [0, 1]


def test_a_shared_copy_has_no_kinds_text_and_a_file_without_rows_has_no_firsts(ocad, trained):
    for_sharing(Detector.load(trained("plain"))).save("shared.safetensors")
    assert b"publickey" in trained("plain").read_bytes()
    assert b"publickey" not in Path("shared.safetensors").read_bytes()
    assert list(firsts_of(ocad, "shared.safetensors").line) == [121]
    assert firsts_of(ocad, trained("rows"), lines=["time,host,program,pid,message\n"]).empty


@pytest.mark.parametrize("kind", ["rows", "windows", "plain"])
def test_a_watch_lists_each_first_once_over_restarts_and_a_kill(ocad, trained, kind, monkeypatch):
    whole = firsts_of(ocad, trained(kind)).sort_values("line", ignore_index=True)
    for name in ("out.csv", "firsts.csv"):
        Path(name).unlink()
    keys = ["state=state", "report=page.html", "wait=0s"][: 3 if kind == "windows" else 2]

    def killed(self, path, text):
        if path.name == "firsts.csv" and b"auditctl" in text:
            raise Killed
        add(self, path, text)

    add = Appender._add
    firsts_of(ocad, trained(kind), *keys, lines=LATER[:100])
    with monkeypatch.context() as patch:
        patch.setattr(Appender, "_add", killed)
        with pytest.raises(Killed):
            firsts_of(ocad, trained(kind), *keys, lines=LATER[:160])
    for _ in range(2):
        found = firsts_of(ocad, trained(kind), *keys)
    pd.testing.assert_frame_equal(found.sort_values("line", ignore_index=True), whole)
    assert Path("page.html").read_text().count('class="what"') == len(whole)


def test_a_stream_and_a_shared_copy_score_as_the_file_does(ocad, trained):
    firsts_of(ocad, trained("rows"))
    detector, scores = Detector.load(trained("rows")), read_scores("out.csv")
    records = pd.DataFrame({"time": scores.time, "host": "web1", "program": "sshd", "message": scores.message})
    stream = detector.stream()
    found = pd.concat(stream.score(records[at : at + 7]) for at in range(0, 300, 7))
    assert list(found.score) == pytest.approx(list(scores.score))
    for_sharing(detector).save("shared.safetensors")
    assert b"publickey" not in Path("shared.safetensors").read_bytes()
    assert list(Detector.load("shared.safetensors").score(records)) == pytest.approx(list(scores.score))


def test_a_table_with_syslogs_columns_is_scored_as_a_table(ocad, trained):
    firsts_of(ocad, trained("rows"))
    rows = read_scores("out.csv").assign(time="Mar  6 00:00:00", host="web1", program="sshd")
    rows[["time", "host", "program", "pid", "message"]].to_csv("table.csv", index=False)
    assert "Scored 300 rows" in ocad("score", f"detector={trained('plain')}", "input=table.csv").succeeded().err


def test_mistakes_are_named(ocad, series_file):
    readings(30).to_csv("series.csv", index=False)
    ocad("score", f"detector={series_file}", "input=series.csv", "firsts=f.csv").refused("categories or messages")
    ocad("score", f"detector={series_file}", "input=series.csv", "firsts=series.csv").refused("series.csv")
    Path("auth.log").write_text("".join(LATER))
    keys = ["data=table", "data.train=auth.log", "data.time=time", "logger=none"]
    ocad("train", *keys, "data.entity=user").refused("pass message.user")


def test_the_firsts_of_a_real_attack_on_aws_have_its_calls_and_are_few(real):
    files = sorted(real("logs/cloudtrail").iterdir())
    data = UserTable(train=files[:13], time="eventTime", entity="userIdentity.arn")
    firsts = fit(GradedClassifier(), data).detector.firsts(files[13:])
    assert {"CreateUser", "CreateAccessKey", "AttachUserPolicy"} <= set(firsts.value[firsts.column == "eventName"])
    assert len(firsts) < 400
    assert not firsts.column.str.contains(r"(?:ID|Id|id-2)$").any()
