"""What reports call metrics and keys, and which way each metric is better."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Self

from ocad.errors import InputError, suggestion

_LOWER_IS_BETTER = re.compile(r"(groups\..+\.)?fpr|fit_seconds|epochs|excess_risk|level_set_error|open_space_\d+")
_METRIC_TITLES = {"fpr": "fpr got", "f1": "F1", "aupr_trapezoid": "trapezoid AUPR", "fit_seconds": "seconds to fit"}
_KEY_TITLES = {"data": "Data set", "data.name": "Table", "data.train": "Table", "model.name": "Detector"}
_KEY_TITLES |= {"data.max_rows": "Training rows", "fpr": "False-alarm rate asked"}


@dataclass(frozen=True)
class Criterion:
    """A figure of `metrics.json` by which to rank."""

    key: str = "aupr"
    """Dotted, as in `groups.dos.aupr`."""
    sign: int = 1
    """1 if higher is better, and -1 if lower is."""

    @classmethod
    def named(cls, name: str, known: Collection[str]) -> Self:
        """A group's may be named as in `summary.csv`, too. A minus says that lower is better."""
        plain = name.removeprefix("-")
        keys = {re.sub(r"^groups\.(.+)\.(\w+)$", r"\1_\2", key): key for key in known} | {key: key for key in known}
        if plain not in keys:
            overall = [key for key in known if "." not in key]
            raise InputError(f"metric={name}: no run has that figure. {suggestion(plain, overall)}")
        return cls.of(keys[plain]) if name == plain else cls(keys[plain], -1)

    @classmethod
    def of(cls, key: str) -> Self:
        return cls(key, -1 if _LOWER_IS_BETTER.fullmatch(key) else 1)

    def in_group(self, group: str) -> "Criterion":
        return Criterion(f"groups.{group}.{self.key}", self.sign)

    @property
    def title(self) -> str:
        group, _, name = self.key.removeprefix("groups.").rpartition(".")
        words = re.sub(r"aupr|auroc", lambda word: word[0].upper(), name.replace("_", " "))
        return f"{_METRIC_TITLES.get(name, words)} {group}".strip()


def key_titles(keys: Sequence[str]) -> list[str]:
    """Headers for print, such as `Learning rate`. Keys that would share one keep their section."""

    def words(key: str) -> str:
        return re.sub(r"[._]", " ", key).capitalize()

    short = [_KEY_TITLES.get(key) or words(key.rpartition(".")[2]) for key in keys]
    return [title if short.count(title) == 1 else words(key) for key, title in zip(keys, short, strict=True)]
