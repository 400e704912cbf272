import re
import shlex
import shutil
import signal
import subprocess
from pathlib import Path

from tests.running import ROOT, script, wait_for
from tests.watch.logs import add, has_lines, numbered_lines, require, written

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
