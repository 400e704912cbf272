"""Run ocad's commands as a shell would."""

import importlib
import io
import json
import logging
import signal
import subprocess
import sys
import time
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

import pandas as pd
import psutil

ROOT = Path(__file__).parent.parent


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    def succeeded(self):
        assert self.code == 0, self.err
        return self

    def refused(self, *phrases):
        """A user's mistake: exit code 2, and at most three lines that have these phrases."""
        assert self.code == 2, self.out + self.err
        message = self.err[self.err.index("Error: ") :]
        assert len(message.strip().splitlines()) <= 3
        assert "Traceback" not in self.err
        for phrase in phrases:
            assert phrase in message


def run_main(command, *arguments):
    out, err = io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True), io.StringIO()
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    main = importlib.import_module(f"ocad.cli.{command}").main
    with patch("sys.argv", [f"ocad-{command}", *map(str, arguments)]), redirect_stdout(out), redirect_stderr(err):
        try:
            main()
        except SystemExit as stop:
            code = stop.code or 0
        finally:
            logging.getLogger("ocad").handlers.clear()
            for number, handler in handlers.items():
                signal.signal(number, handler)
    return Outcome(code, out.buffer.getvalue().decode(), err.getvalue())


def script(command):
    return str(Path(sys.executable).parent / f"ocad-{command}")


def run_process(command, *arguments, cwd, **options):
    done = subprocess.run([script(command), *map(str, arguments)], cwd=cwd, capture_output=True, timeout=300, **options)
    return Outcome(done.returncode, done.stdout.decode(), done.stderr.decode())


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def read_json(path):
    return json.loads(Path(path).read_text())


def read_scores(path):
    return pd.read_csv(path)


def logged_epochs(folder):
    log = Path(folder) / "train.log"
    lines = log.read_text().splitlines() if log.exists() else []
    return [int(line.split("Epoch ")[1].split(":")[0]) for line in lines if "INFO Epoch " in line]
