"""Which model a command trains if it names none."""

import gzip
import os
import shutil
import subprocess
import zipfile
from pathlib import Path

import pytest
import yaml

from ocad import Detector
from ocad.runs import run
from ocad.runs.config import own_hydra
from ocad.runs.default_model import default_model
from tests.making import QUICK, flows
from tests.packets.making import pcap, pcapng, traffic
from tests.running import ROOT, read_json

pytestmark = pytest.mark.usefixtures("files")
SHORT = [*QUICK, "trainer.max_epochs=1", "data.epoch_steps=2"]
CLASSES = {"graded": "GradedClassifier", "theory": "TheoryClassifier", "knn": "NearestNeighbours"}


@pytest.fixture
def files(ocad):
    flows(200).to_csv("a.csv", index=False)
    shutil.copy("a.csv", "table.pcap")
    for folder in ("days", "own/data", "own/experiment"):
        Path(folder).mkdir(parents=True)
    Path("a.pcap").write_bytes(pcap(traffic(200)))
    Path("days/0").touch()
    Path("days/1.csv").write_bytes(gzip.compress(pcapng(traffic(200))))
    with zipfile.ZipFile("a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write("a.pcap")
    Path("own/data/mine.yaml").write_text("defaults: [table]\ntrain: a.csv\n")
    Path("own/data/wire.yaml").write_text("defaults: [table]\ntrain: ${hydra:runtime.cwd}/a.pcap\n")
    Path("own/data/sub.yaml").write_text("defaults: [table]\n_target_: own_table_class.Sub\n")
    Path("own/own_table_class.py").write_text("from ocad.data import UserTable\n\nclass Sub(UserTable): ...\n")
    preset = "# @package _global_\ndefaults: [override /data: {}]\n"
    Path("own/experiment/plain.yaml").write_text(preset.format("mine"))
    Path("own/experiment/named.yaml").write_text(preset.format("wire, override /model: graded"))
    Path("own/primary.yaml").write_text("defaults: [config, override data: mine]\n")


def trained(folder):
    """The recorded choice, if the run's class agrees."""
    config = yaml.safe_load(Path(folder, "config.yaml").read_text())
    assert config["model"]["_target_"].endswith(CLASSES[config["choices"]["model"]])
    return config["choices"]["model"]


@pytest.mark.parametrize(
    ("keys", "model"),
    [
        ("data=table data.train=a.csv", "graded"),
        ("data=table data.train=table.pcap", "graded"),
        ("data=table data.train=absent.csv model.contamination=0.1", "graded"),
        ("data=table data.train=a.pcap model.loss=logistic", "theory"),
        ("data=table data.train=[a.pcap,days/1.csv]", "theory"),
        ("data=table data.train=days", "theory"),
        ("data=table data.train=days/*", "theory"),
        ("data=table data.train=a.zip", "theory"),
        ("data=table data.train=a.pcap data.entity=src data.window=5s", "graded"),
        ("data=table data.train=a.csv model=knn", "knn"),
        ("data=table data.train=a.pcap model=graded", "graded"),
        ("data=table data.train=a.csv experiment=loss", "theory"),
        ("data=table data.train=a.csv variant=relu", "theory"),
        ("data=nsl_kdd", "theory"),
        ("data._target_=ocad.data.UserTable +data.train=a.csv", "graded"),
        ("data=mine -cd own", "graded"),
        ("data=wire -cd own", "theory"),
        ("data=sub -cd own", "graded"),
        ("experiment=plain -cd own", "graded"),
        ("experiment=named -cd own", "graded"),
        ("-cn primary -cd own", "graded"),
    ],
)
def test_a_table_gets_graded_and_a_capture_theory_unless_a_model_is_named(ocad, keys, model):
    config = yaml.safe_load(ocad("train", *keys.split(), "-c", "job").succeeded().out)
    assert config["model"]["_target_"].endswith(CLASSES[model])
    assert config["trainer"]["max_epochs"] == (4 if model == "graded" else 200)


def test_the_command_and_python_train_and_record_the_same_default(ocad):
    keys = ["data=table", "data.train=a.csv", *SHORT]
    ocad("train", *keys, "output_dir=command").succeeded()
    run(*keys, "output_dir=python")
    assert trained("command") == trained("python") == "graded"
    assert Detector.load("command").origin.model == "GradedClassifier"
    assert "Skipped" in ocad("train", *keys, "model=graded", "output_dir=command").succeeded().out


@pytest.mark.parametrize(
    "launcher", [[], ["hydra/launcher=basic"], ["hydra/launcher=joblib", "hydra.launcher.n_jobs=2"]]
)
def test_each_job_of_a_sweep_gets_the_model_of_its_own_data(ocad, launcher):
    ocad("train", "-m", "data=mine,wire,wdbc", *SHORT, *launcher, "output_dir=sweep", "-cd", "own").succeeded()
    assert [trained(f"sweep/data-{name}_seed-0") for name in ("mine", "wire", "wdbc")] == ["graded", "theory", "theory"]


def test_a_shipped_data_set_needs_no_config_to_choose_its_model(monkeypatch):
    with own_hydra() as loader:
        monkeypatch.setattr(loader, "load_configuration", lambda *arguments: pytest.fail("It composed one."))
        with default_model(loader, "config", ["data=nsl_kdd", "data.max_rows=9", "model.width=8"]) as added:
            assert added == []


def test_a_sweep_over_captures_takes_the_keys_of_theory(ocad):
    keys = ["-m", "data=table", *SHORT, "model.loss=logistic", "output_dir=sweep"]
    ocad("train", *keys, "data.train=a.pcap,a.csv").refused("model.loss is not a setting of model=graded")
    ocad("train", *keys, "data.train=a.pcap,a.zip").succeeded()


def test_a_files_name_may_refer_to_a_swept_key(ocad):
    keys = ["-m", "data=table", "data.train=${logger.prefix}", "+logger.prefix=a.csv,a.pcap", *SHORT, "logger=csv"]
    ocad("train", *keys, "output_dir=sweep").succeeded()
    assert [trained(f"sweep/logger.prefix-{name}_seed-0") for name in ("a.csv", "a.pcap")] == ["graded", "theory"]


def test_a_key_of_the_other_model_names_both(ocad):
    table = ["train", "data=table", "data.train=a.csv"]
    ocad(*table, "model.loss=logistic").refused("model.loss is not a setting of model=graded", "model=theory")
    ocad(*table, "model.contamination=0.1", "trainer.epochs=1").refused("trainer.epochs is not a setting")
    ocad("train", "data=table", "data.train=a.pcap", "model.prototypes=3").refused("It belongs to model=graded")


@pytest.mark.parametrize(("name", "model"), [("a.csv", "graded"), ("days/1.csv", "theory")])
def test_standard_input_is_judged_without_losing_a_row(ocad, monkeypatch, name, model):
    with subprocess.Popen(["cat", name], stdout=subprocess.PIPE, text=True) as writer:
        monkeypatch.setattr("sys.stdin", writer.stdout)
        ocad("train", "data=table", "data.train=-", *SHORT, "keep=metrics", "output_dir=run").succeeded()
    assert trained("run") == model
    assert read_json("run/metrics.json")["rows"] == 40


def test_a_named_pipe_is_not_read_to_choose(ocad):
    os.mkfifo("pipe")
    start = Path("a.pcap").read_bytes()[:1000]
    with os.fdopen(os.open("pipe", os.O_RDWR | os.O_NONBLOCK), "r+b", buffering=0) as pipe:
        pipe.write(start)
        assert CLASSES["graded"] in ocad("train", "data=table", "data.train=pipe", "--cfg", "job").out
        assert pipe.read() == start


def test_a_folder_that_theory_was_trained_in_says_how_to_go_on(ocad):
    shutil.copytree(ROOT / "tests/fixtures/format2/windows_run", "run")
    before = Path("run/last.ckpt").read_bytes()
    keys = ["data=table", "data.train=run/log.csv", "data.entity=host", "data.window=5m", "output_dir=run"]
    ocad("train", *keys).refused("model=theory, not graded", "Pass model=theory")
    assert Path("run/last.ckpt").read_bytes() == before
