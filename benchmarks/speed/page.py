"""The size of the page for 100,000 entities, and how soon its filters answer."""

import statistics
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.browser import chromium, open_page
from benchmarks.speed.measuring import Figure, command, seconds, usage
from ocad import AnomalyClassifier

ENTITIES = 100_000
_TYPING = """
const [id, value] = arguments, field = document.getElementById(id), start = performance.now();
field.value = value;
field.dispatchEvent(new Event("input", { bubbles: true }));
document.body.offsetHeight;
return (performance.now() - start) / 1000;
"""
_FILTERS = [("search", "1"), ("search", "10.1"), ("search", "bytes"), ("search", ""), ("from", "2023-11-15T00:00")]


def _log(entities: int, seed: int, size: float = 6) -> pd.DataFrame:
    """Each source makes three connections within a minute."""
    generator, count = np.random.default_rng(seed), 3 * entities
    sources = [".".join(map(str, each)) for each in generator.integers(1, 224, (entities, 4))]
    columns = {
        "ts": 1_700_000_000 + np.repeat(generator.random(entities) * 86_400, 3) + generator.random(count) * 60,
        "source_ip": np.repeat(sources, 3),
        "dst_port": generator.choice([443, 80, 22], count),
        "bytes": generator.lognormal(size, 1, count).astype(int),
    }
    return pd.DataFrame(columns).sort_values("ts")


def measure(folder: Path, repeats: int) -> Iterator[Figure]:
    trained = AnomalyClassifier(fpr=0.01, data_params={"entity": "source_ip", "window": "5m"}).fit(_log(5000, 0))
    trained.detector_.save(folder / "detector")
    for case, size in (("few flagged", 6), ("nearly all flagged", 16)):
        _log(ENTITIES, 1, size).to_csv(folder / "log.csv", index=False)
        keys = [f"detector={folder}/detector", f"input={folder}/log.csv", f"output={folder}/out.csv"]
        used = usage(command("score"), *keys, f"report={folder}/page.html")
        yield Figure(f"{case}: seconds to score them and write the page", used.seconds)
        yield Figure(f"{case}: MB", (folder / "page.html").stat().st_size / 1e6, at_most=5)
        with chromium() as browser:
            yield Figure(f"{case}: seconds to open it", seconds(partial(open_page, browser, folder / "page.html")))
            rounds = [[browser.execute_script(_TYPING, *each) for each in _FILTERS] for _ in range(repeats)]
        slowest = max(map(statistics.median, zip(*rounds, strict=True)))
        yield Figure(f"{case}: seconds for the slowest filter", slowest, at_most=0.2)
