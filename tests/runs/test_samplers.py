from pathlib import Path

import pytest
import torch

from ocad import InputError
from ocad.data import Wdbc
from ocad.models import TheoryClassifier
from ocad.training import Loop, fit
from tests.making import QUICK
from tests.running import read_json

OWN = """
import torch

def powered(encoder, count, generator, power):
    return torch.rand(count, encoder.width, generator=generator) ** power

class Powered:
    def __init__(self, power):
        self.power = power

    def __call__(self, encoder, count, generator):
        return powered(encoder, count, generator, self.power)
"""


@pytest.fixture
def train(ocad):
    Path("own/sampler").mkdir(parents=True)
    Path("own/powered_samplers.py").write_text(OWN)
    for name in ("powered", "Powered"):
        Path(f"own/sampler/{name}.yaml").write_text(f"_target_: powered_samplers.{name}\npower: 2\n")
    return lambda *keys: ocad("train", *QUICK, *keys, "--config-dir=own")


def test_a_sampler_is_given_the_fitting_rows_and_the_network_in_training_but_validation_never_changes():
    calls, model = [], TheoryClassifier(width=8, dropout=0.5)

    def ascending(encoder, count, generator, normal, network):
        rows = normal[torch.randint(len(normal), (count,), generator=generator)].requires_grad_()
        network.anomaly_score(rows).sum().backward()
        assert torch.equal(normal, data.fitting[0])
        assert not network.training
        calls.append((network is model.network, rows.grad.sum().item()))
        return rows + rows.grad.sign()

    data = Wdbc(sampler=ascending)
    fit(model, data, Loop(max_epochs=3))
    assert len({total for is_current, total in calls if is_current}) == 3
    assert len({total for is_current, total in calls if not is_current}) == 1
    assert all(weight.requires_grad for weight in model.parameters())
    assert "outside Theorem 1" in model.remarks[0]


@pytest.mark.parametrize(
    ("sampler", "message"),
    [
        (lambda encoder, count, generator: torch.rand(count, 3), r"shape \(162, 3\), not a tensor of \(162, 30\)"),
        (lambda encoder, count, generator: torch.full((count, 30), torch.nan), "returned NaN"),
        (lambda encoder, count, generator, spread: None, "sampler_args.spread has no value"),
    ],
)
def test_a_samplers_mistake_is_named(sampler, message):
    with pytest.raises(InputError, match=message):
        fit(TheoryClassifier(width=8), Wdbc(sampler=sampler))


def test_a_sampler_may_return_doubles():
    data = Wdbc(sampler=lambda encoder, count, generator: torch.ones(count, 30, dtype=torch.float64))
    assert next(iter(data.train_dataloader())).features.dtype == torch.float32


@pytest.mark.parametrize("swept", ["trainer.max_epochs=1,2", "data.sampler=support,corrupted"])
def test_a_swept_key_that_no_job_uses_is_refused(ocad, swept):
    ocad("train", "-m", "model=knn", swept).refused("reaches nothing")
    ocad("train", "-m", "model=knn,theory", "trainer.max_epochs=1", swept, "keep=metrics", "logger=none").succeeded()


@pytest.mark.parametrize("name", ["powered", "Powered"])
def test_a_samplers_own_keys_are_swept_as_one_data_set(train, name):
    train("-m", f"data.sampler={name}", "+data.sampler_args.power=2,4", "output_dir=sweep").succeeded()
    train(f"data.sampler={name}", "output_dir=plain").succeeded()
    two, four = (Path(f"sweep/data.sampler_args.power-{power}_seed-0/scores.csv").read_text() for power in (2, 4))
    assert Path("plain/scores.csv").read_text() == two != four


def test_a_run_with_the_network_in_its_sampler_resumes_exactly_and_is_evaluated(train, ocad):
    keys = ["data.sampler=boundary", "+data.sampler_args.steps=2", "trainer.warmup_steps=0"]
    train(*keys, "output_dir=parts").succeeded()
    for folder in ("parts", "whole"):
        train(*keys, "trainer.max_epochs=6", f"output_dir={folder}").succeeded()
    assert Path("parts/history.csv").read_text() == Path("whole/history.csv").read_text()
    ocad("evaluate", "detector=parts", "output_dir=again").succeeded()
    assert read_json("again/metrics.json")["aupr"] == read_json("whole/metrics.json")["aupr"]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (["-m", "data.sampler=powered", "+plug_ins.sampler.power=2,4"], "+data.sampler_args.power=VALUE"),
        (["+plug_ins.loss.power=2"], "would change nothing"),
        (["+choices.model=knn"], "would change nothing"),
        (["+search.trials=3"], "without a search"),
        (["launcher=local", "+launcher.job=2"], "Did you mean launcher.jobs?"),
        (["data.sampler=powered", "+data.sampler_args.powr=2"], "Did you mean power?"),
        (["data.sampler=Powered", "+data.sampler_args.powr=2"], "powr"),
        (["+data.sampler_args.share=0.5"], "not a key of the sampler support"),
        (["data.sampler=corrupted", "+data.sampler_args.share=2"], "data.sampler_args.share=2"),
        (["data.sampler=corrupted", "data.sampler_args.share=1"], "take a plus"),
        (["-m", "model=theory,knn"], "model.width is not a setting of model=knn"),
        (["-m", "model=geometric,cells", "model.margins=3"], "model.margins is not a setting of model=cells"),
    ],
)
def test_an_override_that_would_reach_nothing_is_refused(train, keys, message):
    train(*keys, "output_dir=out").refused(message)
    assert not Path("out").exists()
