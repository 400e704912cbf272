import re
import shlex
import shutil
import signal
import subprocess
from pathlib import Path

import pandas as pd
import pytest

from tests.making import connections, scan
from tests.running import ROOT, script, wait_for
from tests.watch.logs import Killed, add, as_lines, has_lines, numbered_lines, require, whole, written

UNIT = (ROOT / "docs/example/ocad-watch.service").read_text().replace("/opt/ocad/.venv/bin/ocad-score", script("score"))


def test_systemd_accepts_the_unit(tmp_path):
    require("systemd-analyze")
    (tmp_path / "ocad-watch.service").write_text(UNIT)
    done = subprocess.run(["systemd-analyze", "verify", tmp_path / "ocad-watch.service"], capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")


def test_the_unit_restarts_after_any_end_and_keeps_its_output_where_a_shipper_can_read_it():
    """By systemd's manual, `on-failure` takes death by SIGHUP as clean, and `DynamicUser` hides the logs' folder."""
    settings = dict(re.findall(r"(?m)^(\w+)=(.*)", UNIT))
    assert (settings["Restart"], settings["User"]) == ("always", "ocad")
    assert not {"RestartPreventExitStatus", "DynamicUser"} & settings.keys()


def test_the_first_alert_is_long_enough_for_filebeat_as_it_is_set_up(ocad, detector_file):
    least = int(re.search(r"fingerprint\.length: (\d+)", (ROOT / "docs/watching.md").read_text())[1])
    header, lines = numbered_lines(1)
    add(header, *lines)
    ocad("score", f"detector={detector_file}", "input=live.log", "output=out.jsonl", "state=state").succeeded()
    assert 64 <= least < len(Path("out.jsonl").read_bytes())


def test_its_command_goes_on_after_a_real_kill(tmp_path, monkeypatch, detector_file):
    def run_until(count, stop):
        with subprocess.Popen(command) as process:
            try:
                wait_for(has_lines("alerts.jsonl", count))
            finally:
                process.send_signal(stop)
        return process.returncode

    monkeypatch.chdir(tmp_path)
    line = re.search(r"ExecStart=(.*)", UNIT.replace("\\\n", ""))[1]
    command = [*shlex.split(re.sub(r"=/\S*/", "=", line)), "alerts_only=false", "keep=[n]"]
    command.remove("alerts_only=true")
    shutil.copy(detector_file, "web.safetensors")
    header, lines = numbered_lines(200)
    add(header, *lines[:100], to="access.log")
    run_until(100, signal.SIGKILL)
    add(*lines[100:], to="access.log")
    assert f"SuccessExitStatus={run_until(200, signal.SIGTERM)}" in UNIT
    assert [int(row["n"]) for row in written("alerts.jsonl")] == list(range(200))


def test_the_readmes_command_survives_a_kill_a_rotation_and_a_line_ten_years_ahead(ocad, watch, windows_file):
    def write(part):
        add(*part, to=log)

    def kill():
        yield
        raise Killed

    (line,) = re.findall(r"(?m)^ocad-score .*follow=true.*", (ROOT / "README.md").read_text())
    keys, log = shlex.split(line)[1:], Path(re.search(r"input=(\S+)", line)[1])
    start = 1_699_999_200
    records = pd.concat([connections(2, seed=3), scan("10.0.0.3", start + 600), scan("10.0.0.4", start + 6000)])
    header, lines = as_lines(records[(records.host != "10.0.0.5") | (records.ts < start + 4500)].sort_values("ts"))
    lines[2000:2000] = as_lines(scan("10.0.0.3", start + 3650 * 86_400, count=1).assign(bytes=10**9))[1]
    expected = whole(ocad, header, lines, f"detector={windows_file}", "alerts_only=true")
    expected = expected[expected.window_start != "2023-11-14T23:55:00Z"]  # the last window is still open
    assert expected.window_start.max() > "2033"
    shutil.copy(windows_file, "office")
    log.parent.mkdir(parents=True)
    write([header, *lines[:2001]])
    with pytest.raises(Killed):
        watch(kill(), *keys)
    assert len(written("alerts.jsonl")) >= 2
    write(lines[2001:2500])
    log.rename(f"{log}.1")
    write([header, *lines[2500:]])
    watch(iter([None]), *keys)
    columns = ["host", "window_start", "records"]
    found, expected = pd.DataFrame(written("alerts.jsonl")), expected.reset_index()
    pd.testing.assert_frame_equal(found[columns], expected[columns])
    figures = ["score", "urgency"]
    pd.testing.assert_frame_equal(found[figures][:-1], expected[figures][:-1], rtol=1e-4)
    assert {"10.0.0.3", "10.0.0.4", "10.0.0.5"} <= set(expected.host[expected.urgency > 0])
