import io

import hydra
import pytest

from ocad import InputError
from ocad.runs import run
from tests.making import QUICK, flows
from tests.running import ROOT, read_json


def test_run_returns_the_metrics_that_the_command_writes(ocad):
    keys = ["data=moons", "model.loss=squared_hinge", *QUICK]
    metrics = run(*keys, "output_dir=python", config_dir=ROOT / "docs/example")
    ocad("train", *keys, "output_dir=command", "--config-dir", ROOT / "docs/example").succeeded()
    assert metrics == read_json("python/metrics.json")
    assert metrics["aupr"] == read_json("command/metrics.json")["aupr"]
    assert run(*keys, "output_dir=python", config_dir=ROOT / "docs/example") == metrics


def test_run_works_inside_another_hydra_application(ocad, tmp_path):
    (tmp_path / "theirs.yaml").write_text("colour: red")
    with hydra.initialize_config_dir(str(tmp_path), version_base="1.3"):
        assert run(*QUICK)["epochs"] == 3
        assert hydra.compose("theirs").colour == "red"


@pytest.mark.parametrize(("key", "message"), [("model.widht=3", "model.width"), ("experiment=width", "make a sweep")])
def test_run_raises_a_users_mistake(ocad, key, message):
    with pytest.raises(InputError, match=message):
        run(key)


def test_a_run_works_where_the_standard_streams_are_a_notebooks(tmp_path, monkeypatch):
    flows(100).to_csv(tmp_path / "rows.csv", index=False)
    for stream in ("stdin", "stdout", "stderr"):
        monkeypatch.setattr(f"sys.{stream}", io.StringIO())
    metrics = run(
        "data=table", f"data.train={tmp_path}/rows.csv", *QUICK, "data.epoch_steps=2", f"output_dir={tmp_path}/run"
    )
    assert metrics["rows"] == 20
