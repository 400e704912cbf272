import pytest

from ocad import InputError
from ocad.runs import run
from tests.making import QUICK
from tests.running import ROOT, read_json


def test_run_returns_the_metrics_that_the_command_writes(ocad):
    keys = ["data=moons", "model.loss=squared_hinge", *QUICK]
    metrics = run(*keys, "output_dir=python", config_dir=ROOT / "docs/example")
    ocad("train", *keys, "output_dir=command", "--config-dir", ROOT / "docs/example").succeeded()
    assert metrics == read_json("python/metrics.json")
    assert metrics["aupr"] == read_json("command/metrics.json")["aupr"]
    assert run(*keys, "output_dir=python", config_dir=ROOT / "docs/example") == metrics


@pytest.mark.parametrize(("key", "message"), [("model.widht=3", "model.width"), ("experiment=width", "make a sweep")])
def test_run_raises_a_users_mistake(ocad, key, message):
    with pytest.raises(InputError, match=message):
        run(key)
