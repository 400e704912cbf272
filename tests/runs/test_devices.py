import errno

import pytest
import torch

from ocad import InputError
from ocad.data import Wdbc
from ocad.gpus import usable_gpus
from ocad.models import TheoryClassifier
from ocad.runs import devices
from ocad.runs.devices import GpuClaim
from ocad.runs.launchers.launcher import ThisMachine
from ocad.runs.training import Training
from ocad.training import Loop, fit
from tests.making import QUICK
from tests.running import read_json

IS_AVAILABLE = torch.cuda.is_available


@pytest.fixture(autouse=True)
def _three_gpus(monkeypatch, tmp_path):
    monkeypatch.setattr("torch.cuda.device_count", lambda: 3)
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    monkeypatch.setattr("torch.version.cuda", None)
    monkeypatch.setattr("ocad.gpus.gpu_gigabytes", lambda gpu: 16)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    yield
    devices.OWN_GPU.release()


def test_jobs_spread_over_the_gpus_keep_theirs_and_take_a_freed_one():
    claims = [GpuClaim() for _ in range(5)]
    assert [claim.take([0, 1, 2], 0) for claim in claims] == [0, 1, 2, 0, 1]
    claims[1].release()
    assert claims[4].take([0, 1, 2], 0) == 1
    assert GpuClaim().take([0, 1, 2], 0) == 1


def test_two_sweeps_that_number_the_gpus_differently_still_avoid_each_other(monkeypatch):
    first, second = GpuClaim(), GpuClaim()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,4")
    assert first.take([1], 0) == 1
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5")
    assert second.take([0, 1], 0) == 1


def test_without_locks_jobs_take_turns(monkeypatch):
    def refuse(*arguments):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr("fcntl.flock", refuse)
    assert [GpuClaim().take([1, 2], number) for number in range(3)] == [1, 2, 1]


@pytest.mark.parametrize(
    ("jobs", "each", "accelerator", "listed", "expected"),
    [
        (None, 1, "auto", 1, 3),
        (None, 2, "gpu", "auto", 6),
        (None, 4, "auto", [2], 4),
        (None, 1, "auto", 2, 2),
        (5, 1, "auto", 1, 5),
        (None, 2, "cpu", 1, 7),
    ],
)
def test_the_number_of_parallel_jobs_follows_the_gpus(monkeypatch, jobs, each, accelerator, listed, expected):
    monkeypatch.setattr(devices, "cpu_count", lambda: 7)
    assert devices.parallel_jobs(jobs, each, accelerator, listed) == expected


@pytest.mark.parametrize(("cores", "gigabytes", "expected"), [(12, 500, 12), (96, 500, 24), (96, 13, 6), (2, 1, 3)])
def test_by_default_each_gpu_gets_as_many_jobs_as_the_host_can_feed(monkeypatch, cores, gigabytes, expected):
    monkeypatch.setattr(devices, "cpu_count", lambda: cores)
    monkeypatch.setattr(devices, "_free_gigabytes", lambda: gigabytes)
    assert devices.parallel_jobs(None, "auto", "auto") == expected


@pytest.mark.parametrize(("listed", "expected"), [("1", 1), ("[0]", 0), ("[0,2]", 2)])
def test_a_local_job_trains_on_the_freest_gpu_of_trainer_devices(ocad, monkeypatch, listed, expected):
    def no_training(training, plan):
        raise RuntimeError(f"{plan.loop.device_type} {plan.loop.devices}")

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,6,7")
    monkeypatch.setattr(Training, "fit", no_training)
    monkeypatch.setattr(ThisMachine, "start", lambda machine, tasks: [task for task in tasks if task.run()])
    another_sweeps = GpuClaim()
    another_sweeps.take([0], 0)
    ocad("train", "launcher=local", f"trainer.devices={listed}", "logger=none", "output_dir=sweep")
    status = {"device": f"cuda:{expected}", "visible_gpus": "4,6,7", "error": f"RuntimeError: cuda [{expected}]"}
    assert read_json("sweep/seed-0/status.json").items() >= status.items()


def test_auto_takes_the_cpu_with_a_note_if_torch_cannot_use_the_gpu_that_it_counts(ocad, monkeypatch):
    def too_old(*arguments):
        raise RuntimeError("The NVIDIA driver on your system is too old")

    monkeypatch.setattr("torch.cuda.is_available", IS_AVAILABLE)
    monkeypatch.setattr("torch.cuda._is_compiled", lambda: True)
    monkeypatch.setattr("torch._C._cuda_getDeviceCount", lambda: 0, raising=False)
    monkeypatch.setattr("torch.cuda._lazy_init", too_old)
    monkeypatch.setattr("torch.cuda.random._lazy_init", too_old)
    assert torch.cuda.is_available()  # as Lightning has made it
    ocad("train", *QUICK, "trainer.accelerator=cpu").succeeded()
    assert "Training is on the CPU" in ocad("train", *QUICK, "output_dir=run").succeeded().err
    assert read_json("run/status.json")["device"] == "cpu"
    assert "Training is on the CPU" in ocad("train", "-m", *QUICK, "seed=0,1").succeeded().out
    ocad("train", "trainer.accelerator=cuda").refused("cannot use this machine's GPU")


def with_gpus(monkeypatch, capabilities, targets=("sm_75", "sm_86", "sm_90a")):
    monkeypatch.setattr("torch.version.cuda", "13.0")
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: targets)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda gpu: capabilities[gpu])


@pytest.mark.parametrize(
    ("capability", "target", "runs"),
    [
        ((7, 0), "sm_75", False),
        ((8, 9), "sm_86", True),
        ((12, 0), "sm_90", False),
        ((12, 0), "compute_90", True),
        ((8, 6), "compute_90", False),
        ((9, 0), "sm_90a", True),
        ((10, 3), "sm_100a", False),
        ((10, 3), "sm_100f", True),
        ((12, 0), "compute_100f", False),
    ],
)
def test_a_gpu_is_usable_only_if_the_build_has_kernels_for_it(monkeypatch, capability, target, runs):
    with_gpus(monkeypatch, [capability] * 3, [target])
    assert usable_gpus() == ([0, 1, 2] if runs else [])


def test_among_mixed_gpus_only_the_usable_ones_get_work(monkeypatch):
    with_gpus(monkeypatch, [(6, 1), (8, 6), (12, 0)])
    assert Loop().indices == Loop(devices="auto").indices == devices.gpu_pool("auto", 1) == [1]
    for asked in (2, [2]):
        with pytest.raises(InputError, match=r"torch can use \[1\]"):
            Loop(devices=asked).check_devices()


def test_apples_gpu_is_refused(ocad):
    ocad("train", "trainer.accelerator=mps").refused("trainer.accelerator", "cuda")


def test_a_baseline_ignores_the_gpu_that_its_sweep_asks_for(ocad, monkeypatch):
    monkeypatch.setattr("torch.cuda.device_count", lambda: 0)
    ocad("train", "-m", "model=knn", "trainer.accelerator=cuda", "logger=none").succeeded()


def test_a_fit_on_the_cpu_seeds_no_gpu(monkeypatch):
    seeded = []
    monkeypatch.setattr("torch.cuda.is_available", IS_AVAILABLE)
    for name in ("manual_seed", "manual_seed_all"):
        monkeypatch.setattr(torch.cuda, name, seeded.append)
    assert fit(TheoryClassifier(width=4), Wdbc(), Loop(max_epochs=1, accelerator="cpu")).history
    assert not seeded
