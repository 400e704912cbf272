import gc
import io
import os
import pickle
import threading
from concurrent.futures import Future
from functools import cache, partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from importlib.metadata import entry_points
from pathlib import Path

import pytest
import torch
from hydra.core.config_store import ConfigStore
from hypothesis import HealthCheck, settings
from omegaconf import OmegaConf, grammar_parser

from ocad.evaluation.plots import draw_results
from ocad.evaluation.summary_plots import draw_plots, draw_ranks
from ocad.garbage import collect_seldom
from ocad.runs.config import CONFIG_FOLDER
from tests.making import connections, flows, readings, train_detector, train_on_series, train_on_windows
from tests.running import run_main

collect_seldom()
settings.register_profile(
    "quick", derandomize=True, max_examples=40, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")
REAL_DATA = Path(os.environ["OCAD_DATA"]).resolve() if os.environ.get("OCAD_DATA") else None


@pytest.fixture(scope="module", autouse=True)
def _little_to_collect():
    """Each job of a sweep ends with a collection, which need not look through all that earlier tests imported."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def _own_machine(tmp_path_factory):
    """One thread for each test process, no GPU, and nothing written outside the tests' folders."""
    home = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("OCAD_DATA", raising=False)
        patch.setenv("OMP_NUM_THREADS", "1")
        patch.setenv("CUDA_VISIBLE_DEVICES", "")
        for name in ("OCAD_CACHE", "WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR"):
            patch.setenv(name, str(home / name))
        patch.setattr(os, "fsync", os.fstat)  # no test cuts the power, so none need wait for the disk
        torch.set_num_threads(1)
        yield


@pytest.fixture(scope="session", autouse=True)
def _configs_parsed_once():
    """Hydra parses and copies the same things for each config that it composes, which is a third of a small run."""
    load = OmegaConf.load
    pickled = cache(lambda path: pickle.dumps(load(path)))

    def load_once(file):
        is_shipped = isinstance(file, io.TextIOWrapper) and Path(file.name).is_relative_to(CONFIG_FOLDER)
        return pickle.loads(pickled(file.name)) if is_shipped else load(file)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(OmegaConf, "load", staticmethod(load_once))
        patch.setattr("omegaconf.base.parse", cache(grammar_parser.parse))
        patch.setattr(ConfigStore, "__deepcopy__", lambda store, memo: store, raising=False)  # it hands out copies
        yield


@pytest.fixture(scope="session", autouse=True)
def _entry_points_read_once():
    """Each Trainer reads the metadata of every installed package, in search of callbacks."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("lightning.fabric.utilities.registry.entry_points", cache(entry_points), raising=False)
        yield


@pytest.fixture(scope="session")
def real():
    """The path of a real data file. Without it a test skips, but never in CI."""

    def find(name):
        if REAL_DATA and (REAL_DATA / name).exists():
            return REAL_DATA / name
        return (pytest.fail if os.environ.get("OCAD_REQUIRE_DATA") else pytest.skip)(f"OCAD_DATA has no {name}")

    return find


@pytest.fixture
def ocad(tmp_path, monkeypatch):
    """Run a command in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)
    return run_main


@pytest.fixture(scope="session", autouse=True)
def _no_pictures():
    """Drawing takes longer than all else in a small run or report. A command in a process of its own still draws."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("ocad.runs.results.draw_results", lambda *arguments: [])
        patch.setattr("ocad.evaluation.report.draw_plots", lambda *arguments: [])
        patch.setattr("ocad.evaluation.report.draw_ranks", lambda *arguments: "")
        yield


@pytest.fixture
def pictures(monkeypatch):
    """Runs and reports in this process draw theirs."""
    monkeypatch.setattr("ocad.runs.results.draw_results", draw_results)
    monkeypatch.setattr("ocad.evaluation.report.draw_plots", draw_plots)
    monkeypatch.setattr("ocad.evaluation.report.draw_ranks", draw_ranks)


class InlineWorker:
    def submit(self, run):
        done = Future()
        done.set_result(run())
        return done

    def shutdown(self, **options):
        pass


@pytest.fixture
def inline_workers(monkeypatch):
    """`launcher=local` runs its jobs in this process, which spares each worker's imports."""
    monkeypatch.setattr("ocad.runs.launchers.workers.ProcessPoolExecutor", lambda **options: InlineWorker())
    monkeypatch.setattr("hydra.core.singleton.Singleton.set_state", lambda state: None)  # this process has it


@pytest.fixture(scope="session")
def detector():
    return train_detector(flows(1500))


@pytest.fixture(scope="session")
def detector_file(detector, tmp_path_factory):
    path = tmp_path_factory.mktemp("detector") / "flows.safetensors"
    detector.save(path)
    return path


@pytest.fixture(scope="session")
def windows_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("detector") / "windows.safetensors"
    train_on_windows(connections(), recipe={}).save(path)
    return path


@pytest.fixture(scope="session")
def series_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("detector") / "series.safetensors"
    train_on_series(readings(1500), recipe={}).save(path)
    return path


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """The address at which a server on this machine offers the folder `served`."""
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    (tmp_path / "served").mkdir()
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path / "served")) as running:
        threading.Thread(target=running.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{running.server_port}"
        running.shutdown()
