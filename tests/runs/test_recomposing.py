import pytest
from hydra import compose, initialize_config_dir
from omegaconf import OmegaConf

from ocad.runs.config import CONFIG_FOLDER
from ocad.runs.recomposing import Composed


def composed(overrides):
    with initialize_config_dir(str(CONFIG_FOLDER), version_base="1.3"):
        return compose("config", overrides, return_hydra_config=True)


def test_other_numbers_give_the_very_config_that_hydra_composes():
    first = ["model=theory", "seed=0", "model.learning_rate=0.1", "fpr=0.05", "output_dir=${seed}"]
    later = ["model=theory", "seed=7", "model.learning_rate=1e-4", "fpr=0.05", "output_dir=${seed}"]
    found = Composed.of(first, composed(first)).with_numbers_of(later)
    assert OmegaConf.to_container(found) == OmegaConf.to_container(composed(later))
    assert OmegaConf.is_struct(found)


@pytest.mark.parametrize(
    ("first", "later"),
    [
        (["model=theory"], ["model=dte"]),
        (["seed=0"], ["fpr=0.1"]),
        (["model.loss=hinge"], ["model.loss=logistic"]),
        (["data.batch_size=8"], ["data.batch_size=16"]),
        (["model.width=8", "model={width:9}"], ["model.width=16", "model={width:9}"]),
        (["seed=1", "seed=2"], ["seed=3", "seed=2"]),
    ],
)
def test_anything_else_is_left_to_hydra(first, later):
    assert Composed.of(first, composed(first)).with_numbers_of(later) is None
