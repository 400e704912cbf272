import subprocess
import sys
from pathlib import Path

import pytest

from ocad import Detector
from ocad.errors import Interrupted
from ocad.runs.training import Training
from ocad.tables.writer import table_writer
from tests.making import QUICK, flows
from tests.running import read_json

COMMANDS = Path(sys.executable).parent


def results(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir() if path.suffix != ".log"}


@pytest.mark.parametrize(("sweep", "folder"), [([], "run"), (["-m", "seed=0,1"], "run/seed-1")])
def test_an_overwrite_that_fails_keeps_the_earlier_run(ocad, sweep, folder):
    keys = [*sweep, *QUICK, "output_dir=run", "overwrite=true"]
    ocad("train", *keys).succeeded()
    before = results(folder)
    assert ocad("train", *keys, "model.learning_rate=1e30").code
    assert results(folder) == before
    ocad("train", *keys, "model.width=8").succeeded()
    assert results(folder).keys() == before.keys()
    assert Detector.load(folder).scorer.network.settings["width"] == 8


def test_the_earlier_detector_scores_until_an_interrupted_overwrite_has_finished(ocad, monkeypatch):
    def stop(training, plan):
        raise Interrupted(143)

    ocad("train", *QUICK, "output_dir=run").succeeded()
    with monkeypatch.context() as patch:
        patch.setattr(Training, "run", stop)
        for _ in range(2):
            assert ocad("train", *QUICK, "model.width=8", "output_dir=run", "overwrite=true").code == 143
    assert Detector.load("run").scorer.network.settings["width"] == 16
    ocad("train", *QUICK, "model.width=8", "output_dir=run").succeeded()
    assert Detector.load("run").scorer.network.settings["width"] == 8


def test_scoring_overwrites_no_input_run_or_detector(ocad, detector, detector_file):
    flows(9).to_csv("a.csv", index=False)
    detector.save("other")
    Path("run").mkdir()
    Path("run/status.json").touch()
    for output, message in [("other", "is a detector"), ("run/config.yaml", "run's own file")]:
        ocad("score", f"detector={detector_file}", "input=a.csv", f"output={output}").refused(message)
    with Path("a.csv").open() as redirected:
        command = [COMMANDS / "ocad-score", f"detector={detector_file}", "input=-", "output=a.csv"]
        assert b"also an input" in subprocess.run(command, stdin=redirected, capture_output=True).stderr


def test_training_finishes_when_nobody_reads_what_it_says(tmp_path):
    command = [COMMANDS / "ocad-train", *QUICK, "output_dir=run"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        process.stdout.close()
    assert (process.returncode, read_json(tmp_path / "run/status.json")["status"]) == (0, "finished")


def test_a_killed_writers_partial_file_goes_with_the_next_and_a_live_ones_stays(tmp_path):
    killed = "with table_writer(Path('out.csv')): os._exit(9)"
    subprocess.run([sys.executable, "-c", f"import os\nfrom ocad.tables.writer import *\n{killed}"], cwd=tmp_path)
    (abandoned,) = tmp_path.iterdir()
    with table_writer(tmp_path / "out.csv"), table_writer(tmp_path / "out.csv"):
        assert not abandoned.exists()
        assert len(list(tmp_path.iterdir())) == 2
