"""Where and on what the checks run. The tests shrink this to a CPU and a small table."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

from ocad.data import DataModule, NslKdd


@dataclass(frozen=True)
class Bench:
    folder: Path
    device: Literal["cuda", "cpu"] = "cuda"
    data: Callable[..., DataModule] = partial(NslKdd, max_rows=10_000)  # noqa: RUF009 - as immutable as a function
    """Few enough rows for the CPU to keep up."""
    epochs: int = 4
    job: tuple[str, ...] = ("data=nsl_kdd",)
    """The keys of one job of the sweeps."""
    jobs: int = 64
    jobs_per_gpu: tuple[int | str, ...] = (2, "auto")
