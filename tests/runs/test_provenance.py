import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.making import QUICK
from tests.running import ROOT

KEYS = [*QUICK, "model.loss=own", "--config-dir=own"]


@pytest.fixture(autouse=True)
def _own_code(ocad, monkeypatch):
    monkeypatch.setattr("sys.path", sys.path.copy())
    for name in ("own/loss", "own/kept_parts"):
        Path(name).mkdir(parents=True)
    Path("own/loss/own.yaml").write_text("_target_: kept_loss.loss\n")
    Path("own/kept_loss.py").write_text(
        "import json, torch\nfrom kept_parts import outer\n\ndef loss(margin):\n    return torch.relu(1 - margin)\n"
    )
    Path("own/kept_parts/outer.py").write_text("def later():\n    from . import inner\n")
    for name in ("own/kept_parts/__init__.py", "own/kept_parts/inner.py", "own/plots.py"):
        Path(name).touch()
    yield
    for name in [name for name in sys.modules if name.startswith("kept_")]:
        del sys.modules[name]


def test_a_run_records_the_commit_and_the_users_modules_and_an_edit_is_not_skipped_in_silence(ocad):
    ocad("train", *KEYS, "output_dir=run").succeeded()
    versions = yaml.safe_load(Path("run/config.yaml").read_text())["versions"]
    assert list(versions["modules"]) == ["kept_loss", "kept_parts", "kept_parts.inner", "kept_parts.outer"]
    commit = subprocess.run(["git", "rev-parse", "HEAD"], cwd=ROOT, capture_output=True, text=True).stdout.strip()
    assert (versions["commit"] or "").removesuffix("-dirty") == commit
    Path("own/plots.py").write_text("unused = 1\n")
    assert "has changed" not in ocad("train", *KEYS, "output_dir=run").succeeded().err
    Path("own/kept_parts/inner.py").write_text("used = 1\n")
    assert "kept_parts.inner has changed" in ocad("train", *KEYS, "output_dir=run").succeeded().err
    assert "has changed" not in ocad("train", *KEYS, "output_dir=run", "overwrite=true").succeeded().err


def test_a_sweep_warns_once_and_its_report_says_that_its_runs_differ(ocad):
    ocad("train", "-m", *KEYS, "seed=0,1", "output_dir=sweep").succeeded()
    Path("own/kept_parts/inner.py").write_text("used = 1\n")
    done = ocad("train", "-m", *KEYS, "seed=0,1,2", "output_dir=sweep").succeeded()
    assert done.err.count("has changed since 2 run(s)") == 1
    assert "different versions of your code in kept_parts.inner" in Path("sweep/summary.md").read_text()
