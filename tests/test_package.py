import re
import subprocess
import sys
from collections import Counter

import pytest

from tests.running import ROOT


@pytest.mark.parametrize(
    ("code", "absent"),
    [
        ("import ocad", {"torch", "numpy", "pandas"}),
        ("import ocad.cli.scoring; ocad.Detector.load(sys.argv[1])", {"lightning", "hydra", "wandb", "sklearn"}),
    ],
)
def test_nothing_heavy_is_imported_before_it_is_needed(code, absent, detector_file):
    program = f"import sys; {code}; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program, detector_file], capture_output=True, text=True, check=True)
    assert not absent.intersection(loaded.stdout.split())


def test_no_two_classes_share_a_name():
    names = Counter(
        name for path in ROOT.glob("ocad/**/*.py") for name in re.findall(r"(?m)^class (\w+)", path.read_text())
    )
    assert [name for name, count in names.items() if count > 1] == []


def test_a_method_loads_only_what_it_needs():
    program = "import sys, ocad.models.theory; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()

    def modules_of(package):
        return {name.split(".")[2] for name in loaded if name.startswith(f"ocad.{package}.")}

    assert modules_of("models") == {"base", "checkpoint", "schedules", "shortcuts", "theory"}
    assert modules_of("networks") == {"base", "layers", "losses", "perceptron"}
    assert modules_of("data") == {"base"}
    assert modules_of("evaluation") == {"metrics"}
    assert not {"ocad.compat", "ocad.detector", "ocad.triage", "ocad.watch"}.intersection(loaded)
