"""Trained models a minute with several to one GPU, beside a plain PyTorch loop."""

import math
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import torch

from benchmarks.gpu.bench import Bench
from benchmarks.speed.measuring import Figure, alternate
from benchmarks.speed.training import AUTHORS_EPOCHS, Stock, Stopwatch
from ocad.data import DataModule
from ocad.models import TheoryClassifier
from ocad.training import Loop, fit

ROOT = Path(__file__).parents[2]
AIM = 50


def plain_epoch(data: DataModule, device: str) -> float:
    """With its rows on the device, and its synthetic ones drawn beforehand."""
    normal, model = data.fitting[0].to(device), Stock(data.encoder.width, 500).to(device)
    features = torch.cat([normal, data.draw(len(normal), torch.Generator(device))])
    labels = torch.tensor([1.0, -1.0], device=device).repeat_interleave(len(normal))
    optimizer, start = model.configure_optimizers(), time.perf_counter()
    for rows in torch.randperm(len(features), device=device).split(data.batch_size):
        optimizer.zero_grad()
        loss = model.training_step((features[rows], labels[rows]))
        loss.backward()
        optimizer.step()
    loss.item()  # waits for the device
    return time.perf_counter() - start


def ocad_epoch(data: DataModule, bench: Bench) -> float:
    watch = Stopwatch()
    fit(TheoryClassifier(), data, Loop(max_epochs=1, accelerator=bench.device), callbacks=[watch])
    return watch.seconds


def sweep_seconds(bench: Bench, at_once: int | str) -> float:
    """The whole command, with jobs of eight epochs: start-up, reading, training, calibration, tests and the report."""
    keys = [*bench.job, f"seed=range({bench.jobs})", "model.loss=logistic", f"trainer.max_epochs={AUTHORS_EPOCHS}"]
    keys += ["keep=metrics", "logger=none", "launcher=local", f"launcher.jobs_per_gpu={at_once}"]
    keys += [f"trainer.accelerator={bench.device}"]
    first_gpu = {"CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]}
    command, start = [sys.executable, str(ROOT / "train.py"), *keys], time.perf_counter()
    folder = f"output_dir='{bench.folder / str(at_once)}'"
    subprocess.run([*command, folder], env=os.environ | first_gpu, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - start


def measure(bench: Bench) -> Iterator[Figure]:
    data = bench.data(max_rows=None)
    took = alternate({"plain": partial(plain_epoch, data, bench.device), "ocad": partial(ocad_epoch, data, bench)}, 5)
    yield Figure("an epoch of a plain loop: milliseconds", 1000 * took["plain"])
    yield Figure("an epoch of ocad, sampling included: milliseconds", 1000 * took["ocad"])
    for at_once in bench.jobs_per_gpu:
        rate = 60 * bench.jobs / sweep_seconds(bench, at_once)
        yield Figure(
            f"trained models a minute, with jobs_per_gpu={at_once}", rate, AIM if at_once == "auto" else -math.inf
        )
