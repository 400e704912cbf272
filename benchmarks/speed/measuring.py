"""Timing and memory, measured the same way everywhere."""

import math
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

# A process starts with its parent's peak memory, so a small one must stand between us and the command.
_GO_BETWEEN = """
import resource, subprocess, sys, time
start = time.perf_counter()
done = subprocess.run(sys.argv[1:], stdout=subprocess.PIPE, text=True, check=True)
print(done.stdout, time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


@dataclass(frozen=True)
class Figure:
    name: str
    value: float
    at_least: float = -math.inf
    at_most: float = math.inf

    @property
    def is_missed(self) -> bool:
        return not self.at_least <= self.value <= self.at_most

    def __str__(self) -> str:
        bounds = {">=": self.at_least, "<=": self.at_most}
        limits = [f"{word} {limit:.4g}" for word, limit in bounds.items() if math.isfinite(limit)]
        value = f"{self.value:,.0f}" if self.value >= 100 else f"{self.value:.3g}"
        return f"{self.name:<62}{value:>10}  {', '.join(limits)}{'  MISSED' * self.is_missed}"


@dataclass(frozen=True)
class Usage:
    seconds: float
    megabytes: float
    output: str


def alternate(contenders: Mapping[str, Callable[[], float]], repeats: int) -> dict[str, float]:
    """The median of what each returns. They take turns, so that a slow minute hits all alike."""
    rounds = [{name: run() for name, run in contenders.items()} for _ in range(repeats)]
    return {name: statistics.median(each[name] for each in rounds) for name in contenders}


def seconds(work: Callable[[], Any]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def command(name: str) -> str:
    return str(Path(sys.executable).parent / f"ocad-{name}")


def usage(*arguments: object) -> Usage:
    done = subprocess.run([sys.executable, "-c", _GO_BETWEEN, *map(str, arguments)], capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)
    *output, elapsed, peak = done.stdout.split()
    return Usage(float(elapsed), int(peak) * (1 if sys.platform == "darwin" else 1024) / 1e6, " ".join(output))
