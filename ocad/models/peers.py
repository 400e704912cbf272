"""The detectors of PyOD, by Zhao, Nasrullah and Li: "PyOD: A Python Toolbox for Scalable Outlier Detection"."""

import inspect
import io
import pkgutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from difflib import get_close_matches
from importlib import import_module
from typing import Any
from unittest.mock import patch

import numpy as np

from ocad.errors import InputError, needing_extra
from ocad.models.baseline import Baseline
from ocad.settings import SettingError, check_own_keys, checked


class Pyod(Baseline):
    """Any of them, with PyOD's defaults.

    Args:
        name: Its class, such as `ECOD` or `IForest`.
        args: Keywords for that class.
    """

    @checked
    def __init__(self, *, name: str = "IForest", args: Mapping[str, Any] | None = None, **shared: Any) -> None:
        super().__init__(**shared)
        self.kind, self.args = _find(name), dict(args or {})
        check_own_keys("args", self.title, self.kind, self.args, given=["n_features"])
        labels = inspect.signature(self.kind.fit).parameters.get("y")  # most take one with a default, and ignore it
        self.uses_labels = labels is not None and labels.default is labels.empty

    @property
    def title(self) -> str:
        return self.kind.__name__

    def fit_labelled(self, rows: np.ndarray, is_anomaly: np.ndarray) -> None:
        if not self.uses_labels:
            self.fit(rows)
        elif is_anomaly.any():
            self.fit(rows, is_anomaly.astype(int))
        else:
            raise InputError(f"{self.title} needs labelled anomalies. Pass data.known=10 'data.seen=[known]'.")

    def fit(self, rows: np.ndarray, *labels: np.ndarray) -> None:
        seed = self.seed % 2**31  # some take only a signed one
        known = {"random_state": seed, "random_seed": seed, "n_features": rows.shape[1]}
        wanted = {key: value for key, value in known.items() if key in inspect.signature(self.kind).parameters}
        with self._contained():
            self.detector = self.kind(**wanted | self.args)
            self.detector.fit(rows.astype(float), *labels)

    def score(self, rows: np.ndarray) -> np.ndarray:
        with self._contained():
            return self.detector.decision_function(rows.astype(float))

    @contextmanager
    def _contained(self) -> Iterator[None]:
        """The deep detectors print every epoch, and take any GPU that they see, which a sweep has given to others.

        Several have no keyword for their device. The errors are how PyOD refuses a keyword or a table.
        """
        try:
            with redirect_stdout(io.StringIO()), patch("torch.cuda.is_available", lambda: False):
                yield
        except (ValueError, TypeError, ImportError) as error:
            reason = " ".join(str(error).split())[:300]
            raise InputError(
                f"PyOD's {self.title} failed: {reason}\nIts keywords are set with +model.args.NAME=VALUE."
            ) from None


def _find(name: str) -> Any:
    """Each detector has a module of its own, named like it. Importing all would need libraries that few have."""
    with needing_extra("pyod", "model=pyod"):
        import pyod.models
        from pyod.models.base import BaseDetector
    modules = {_plain(each.name): each.name for each in pkgutil.iter_modules(pyod.models.__path__)}
    if _plain(name) in modules:
        try:
            module = import_module(f"pyod.models.{modules[_plain(name)]}")
        except ImportError as error:
            raise SettingError("name", f"={name} needs a library that is not installed: {error}") from None
        for title, kind in inspect.getmembers(module, inspect.isclass):
            if _plain(title) == _plain(name) and issubclass(kind, BaseDetector):
                return kind
    near = get_close_matches(name.lower(), modules.values(), n=1, cutoff=0.5)
    advice = f"Did you mean {near[0]}?" if near else "Name its class, such as ECOD or IForest."
    raise SettingError("name", f"={name} is not one of PyOD's detectors. {advice}")


def _plain(name: str) -> str:
    return name.lower().replace("_", "")
