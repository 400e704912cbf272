"""The detectors of PyOD, by Zhao, Nasrullah and Li: "PyOD: A Python Toolbox for Scalable Outlier Detection"."""

import inspect
import pkgutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from difflib import get_close_matches
from importlib import import_module
from typing import Any

import numpy as np

from ocad.errors import InputError, needing_extra, suggestion
from ocad.models.baseline import Baseline
from ocad.settings import SettingError, checked


class Pyod(Baseline):
    """Any of them, with PyOD's defaults.

    Args:
        name: Its class, such as `ECOD` or `IForest`.
        args: Keywords for that class.
    """

    @checked
    def __init__(self, *, name: str = "ECOD", args: Mapping[str, Any] | None = None, **shared: Any) -> None:
        super().__init__(**shared)
        self.kind, self.args = _find(name), dict(args or {})
        parameters = inspect.signature(self.kind).parameters
        if all(each.kind is not each.VAR_KEYWORD for each in parameters.values()):
            for key in self.args.keys() - parameters:
                raise SettingError(f"args.{key}", f" is not a key of {self.title}. {suggestion(key, parameters)}")

    @property
    def title(self) -> str:
        return self.kind.__name__

    def fit(self, rows: np.ndarray) -> None:
        known = {"random_state": self.seed % 2**31, "n_features": rows.shape[1]}  # some take only a signed seed
        wanted = {key: value for key, value in known.items() if key in inspect.signature(self.kind).parameters}
        with self._blamed():
            self.detector = self.kind(**wanted | self.args)
            self.detector.fit(rows.astype(float))

    def score(self, rows: np.ndarray) -> np.ndarray:
        with self._blamed():
            return self.detector.decision_function(rows.astype(float))

    @contextmanager
    def _blamed(self) -> Iterator[None]:
        """These are how PyOD refuses a keyword or a table that does not suit a detector."""
        try:
            yield
        except (ValueError, TypeError, ImportError) as error:
            reason = " ".join(str(error).split())[:300]
            raise InputError(
                f"PyOD's {self.title} failed: {reason}\nIts keywords are set with +model.args.NAME=VALUE."
            ) from None


def _find(name: str) -> type:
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
