import os
import re
import shlex
import shutil
import signal
import subprocess

import pytest

from tests.running import ROOT, script, wait_for
from tests.watch.logs import add, has_lines, numbered_lines, written

UNIT = (ROOT / "docs/example/ocad-watch.service").read_text().replace("/opt/ocad/.venv/bin/ocad-score", script("score"))


def test_systemd_accepts_the_unit(tmp_path):
    if not shutil.which("systemd-analyze"):
        (pytest.fail if os.environ.get("OCAD_REQUIRE_DATA") else pytest.skip)("systemd is not installed")
    (tmp_path / "ocad-watch.service").write_text(UNIT)
    done = subprocess.run(["systemd-analyze", "verify", tmp_path / "ocad-watch.service"], capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")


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
