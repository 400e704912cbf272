import re

import pytest
import yaml
from omegaconf import OmegaConf

from ocad.data import DataModule
from ocad.models.catalogue import MODELS
from ocad.runs.config import CONFIG_FOLDER, locate, register
from ocad.settings import defaults
from ocad.training import Loop
from tests.running import ROOT

NOT_IN_YAML = {"seed", "optimizer", "scheduler", "protocol"}  # these are keys and groups of the top level


def shown(name):
    register()
    return OmegaConf.to_container(OmegaConf.load(CONFIG_FOLDER / f"{name}.yaml"), resolve=True)


def signature(kind):
    return {
        key: list(value) if isinstance(value, tuple) else value
        for key, value in defaults(kind).items()
        if key not in NOT_IN_YAML
    }


@pytest.mark.parametrize("name", MODELS)
def test_a_models_yaml_shows_the_defaults_of_its_class_and_its_recipe(name):
    keys, expected = shown(f"model/{name}"), signature(MODELS[name])
    if name == "svm":  # it takes the key from its base class, and has no use for it
        del expected["fit_on"]
    assert locate(keys.pop("_target_"), "model") is MODELS[name]
    assert keys == expected
    recipe = re.findall(r"(\w+\.\w+)=(\S+)", (CONFIG_FOLDER / f"model/{name}.yaml").read_text())
    assert {key: yaml.safe_load(value) for key, value in recipe} == MODELS[name].recipe


def written(name, section):
    text = re.sub(r"\$\{recipe:[\w.]+,(.*)\}", r"\1", (CONFIG_FOLDER / f"{name}.yaml").read_text())
    return yaml.safe_load(text)[section]


@pytest.mark.parametrize("name", sorted(path.stem for path in (CONFIG_FOLDER / "data").glob("*.yaml")))
def test_a_data_sets_yaml_shows_the_defaults_of_its_class(name):
    keys = written("common", "data") | shown(f"data/{name}")
    assert signature(locate(keys.pop("_target_"), "data")) == keys


def test_the_shared_keys_show_the_defaults_of_their_classes():
    assert written("common", "data") == signature(DataModule)
    assert written("config", "trainer") == signature(Loop) | {"_target_": "ocad.training.Loop"}


def test_a_users_class_keeps_its_own_defaults(ocad, tmp_path):
    (tmp_path / "own/data").mkdir(parents=True)
    (tmp_path / "own/data/small.yaml").write_text("_target_: small_batches.Small\nextra: ${default:}\n")
    (tmp_path / "own/small_batches.py").write_text(
        "from ocad.data.wdbc import Wdbc\n\n"
        "class Small(Wdbc):\n"
        "    def __init__(self, extra=(1, 2), batch_size=99, **shared):\n"
        "        super().__init__(batch_size=batch_size, **shared)\n"
    )
    ocad("train", "data=small", "trainer.max_epochs=1", "logger=none", "output_dir=run", "-cd", "own").succeeded()
    stored = yaml.safe_load((tmp_path / "run/config.yaml").read_text())["data"]
    assert stored.items() >= {"extra": [1, 2], "batch_size": 99}.items()


def test_a_map_of_attacks_replaces_the_shipped_one_whole(ocad):
    printed = ocad("train", "data=nsl_kdd", "data.attacks={flood:[smurf]}", "--cfg", "job").out
    assert yaml.safe_load(printed)["data"]["attacks"] == {"flood": ["smurf"]}


def test_nothing_private_of_hydra_or_omegaconf_is_used():
    private = re.compile(r"(?:hydra|omegaconf)[\w.]*\._[a-z]|\._(?:key|get_node|get_root|metadata|content)\b")
    assert [path.name for path in (ROOT / "ocad").rglob("*.py") if private.search(path.read_text())] == []
