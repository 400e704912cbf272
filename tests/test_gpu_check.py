"""The logic of `make gpu`, with the CPU in the GPU's place."""

import runpy
import sys
import warnings
from dataclasses import replace
from functools import partial
from itertools import count
from types import SimpleNamespace

import pytest
import torch

from benchmarks.gpu import agreement, paths, throughput
from benchmarks.gpu.bench import Bench
from ocad import Detector
from ocad.data import Wdbc
from ocad.models import TheoryClassifier
from ocad.models.catalogue import MODELS
from tests.running import ROOT


@pytest.fixture
def bench(tmp_path, monkeypatch):
    monkeypatch.setattr(agreement, "NETWORKS", ["theory"])
    return Bench(tmp_path, "cpu", partial(Wdbc, batch_size=64), 3, ("model.width=8",), jobs=2, jobs_per_gpu=(1,))


def test_a_sound_model_passes_every_check(bench):
    figures = list(agreement.measure(bench))
    assert [figure.is_missed for figure in figures] == [False] * 6


def test_a_model_that_waits_or_resumes_badly_fails(bench, monkeypatch):
    class Unsound(TheoryClassifier):
        def risk(self, batch):
            warnings.warn("called a synchronizing CUDA operation", stacklevel=1)
            return super().risk(batch)

        def on_load_checkpoint(self, checkpoint):
            checkpoint["state_dict"] = {name: torch.zeros_like(each) for name, each in self.state_dict().items()}

    monkeypatch.setitem(MODELS, "theory", Unsound)
    with warnings.catch_warnings(action="ignore"):
        missed = {figure.name: figure.value for figure in agreement.measure(bench) if figure.is_missed}
    assert missed.keys() == {"theory: waits in a step", "theory: resumed, they differ by"}
    assert missed["theory: waits in a step"] == 1


def test_every_further_path_is_compared_on_alerts(bench):
    figures = list(paths.measure(replace(bench, epochs=1)))
    assert len(figures) == 2 * len(paths.CASES) + 1
    assert [figure.name for figure in figures if figure.is_missed] == []


def test_a_device_that_scores_otherwise_fails_the_further_paths(bench, monkeypatch):
    def to(detector, device, calls=count()):  # noqa: B008 - it counts over all calls
        is_there = next(calls) % 2 == 0
        return replace(detector, scorer=replace(detector.scorer, guard=False)) if is_there else detector

    monkeypatch.setattr(paths, "CASES", {"theory": paths.CASES["theory"]})
    monkeypatch.setattr(Detector, "to", to)
    assert next(paths.measure(bench)).is_missed


@pytest.mark.usefixtures("inline_workers")
def test_throughput_runs_whole_jobs(bench, ocad, monkeypatch):
    def run_here(command, **options):
        assert command[:2] == [sys.executable, str(ROOT / "train.py")]
        ocad("train", *command[2:]).succeeded()

    monkeypatch.setattr(throughput, "subprocess", SimpleNamespace(run=run_here, DEVNULL=None))
    assert list(throughput.measure(bench))[-1].name == "trained models a minute, with jobs_per_gpu=1"
    assert len(list(bench.folder.glob("1/*/metrics.json"))) == 2


def test_without_a_gpu_it_says_so(monkeypatch):
    monkeypatch.setattr("sys.argv", ["gpu"])
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(SystemExit, match="can use no GPU"):
        runpy.run_module("benchmarks.gpu")
