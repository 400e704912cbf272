"""Windows on real logs and on a sensor table. It needs `logs/` and `skab/` in `$OCAD_DATA`."""

import argparse
import logging
import os
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.markdown import markdown_table
from ocad import Detector
from ocad.data import UserTable
from ocad.models import GradedClassifier
from ocad.models.graded import PIECES
from ocad.tables import ReadOptions, find_files, load_table
from ocad.training import fit
from ocad.triage.priority import priorities

HOST = "id.orig_h"
_SKAB_TRAINING_ROWS = 400
_SKAB_WINDOWS = (None, "5s", "10s", "20s")


@dataclass(frozen=True)
class Recipe:
    seed: int
    pieces: dict[str, float]


def train(files: Any, recipe: Recipe, fpr: float = 0.05, contamination: float = 0.0, **keys: Any) -> Detector:
    model, seed = GradedClassifier(contamination=contamination, pieces=recipe.pieces), recipe.seed
    return fit(model, UserTable(train=files, seed=seed, **keys), fpr=fpr).detector


def scored(detector: Detector, files: Any) -> pd.DataFrame:
    return pd.concat(detector.score_file(files), ignore_index=True)


def hosts(detector: Detector, files: Any) -> pd.DataFrame:
    """Each one's rank, and the share of its windows that is flagged."""
    windows = scored(detector, files)
    entities, names = pd.factorize(windows[HOST])
    priority = pd.Series(priorities(entities, detector.calibration.surprises(windows.score.to_numpy())), names)
    return pd.DataFrame({"rank": priority.rank(ascending=False), "flagged": windows.groupby(HOST).anomaly.mean()})


def workstations(root: Path, recipe: Recipe) -> Iterator[list[str]]:
    normal, later = (sorted(root.glob(f"workstations/{part}/clean*")) for part in ("normal", "later"))
    bad = [path for path in sorted(root.glob("workstations/later/*")) if path not in later]
    for name, training, clean in (("normal", normal, later), ("the later clean hosts", later, normal)):
        detector = train(training, recipe, fpr=0.01, entity=HOST, window="5m")
        found = hosts(detector, [*clean, *bad])
        is_bad = found.index.isin(scored(detector, bad)[HOST])
        ranks, flagged = sorted(found["rank"][is_bad].astype(int)), scored(detector, clean).anomaly.mean()
        yield [name, str(recipe.seed), str(ranks), f"{found.flagged[is_bad].min():.0%}", f"{flagged:.1%}"]


def server(root: Path, recipe: Recipe) -> Iterator[list[str]]:
    days = sorted(root.glob("server/*"))
    for training, test in (days, days[::-1]):
        found = hosts(train(training, recipe, contamination=0.05, entity=HOST, window="5m"), test)
        records = load_table(find_files(test), ReadOptions()).rows().whole().batch.to_pandas()
        widest = records.groupby(HOST)["id.resp_p"].nunique().nlargest(2).index
        yield [training.name, str(recipe.seed), str(found["rank"][widest].astype(int).tolist()), f"{len(found):,}"]


def skab(runs: list[Path], window: str | None, recipe: Recipe, folder: Path) -> list[str]:
    """As on its leaderboard: each run's first 400 rows train, and all later rows of all runs count together."""
    truth, flags = [], []
    for run in runs:
        rows = pd.read_csv(run, sep=";", parse_dates=["datetime"])
        test, sensors = rows[_SKAB_TRAINING_ROWS:], rows.drop(columns=["anomaly", "changepoint"])
        sensors[:_SKAB_TRAINING_ROWS].to_csv(folder / "train.csv", index=False)
        sensors[_SKAB_TRAINING_ROWS:].to_csv(folder / "test.csv", index=False)
        found = scored(train(folder / "train.csv", recipe, window=window, holdout=0), folder / "test.csv")
        places = np.arange(len(test))
        if window:
            places = pd.to_datetime(found.window_start).dt.tz_localize(None).searchsorted(test.datetime, "right") - 1
        truth.append(test.anomaly.to_numpy() == 1)
        flags.append(found.anomaly.to_numpy()[places] == 1)
    return [window or "single rows", str(recipe.seed), *_skab_figures(np.concatenate(truth), np.concatenate(flags))]


def _skab_figures(truth: np.ndarray, flags: np.ndarray) -> list[str]:
    f1 = 2 * (truth & flags).sum() / (truth.sum() + flags.sum())
    return [f"{f1:.3f}", f"{flags[~truth].mean():.0%}", f"{1 - flags[truth].mean():.0%}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--without", nargs="+", choices=PIECES, default=[], help="leave out these pieces of graded")
    parser.add_argument("--only", nargs="+", choices=PIECES, default=PIECES, help="leave out all other pieces")
    arguments, root = parser.parse_args(), Path(os.environ.get("OCAD_DATA", "."))
    left_out = {piece: 0.0 for piece in PIECES if piece in arguments.without or piece not in arguments.only}
    recipes = [Recipe(seed, left_out) for seed in range(arguments.seeds)]
    if not (root / "logs").is_dir() or not (runs := sorted(root.glob("skab/*.csv*"))):
        parser.error("set OCAD_DATA to a folder with logs/ and skab/")
    logging.disable(logging.WARNING)
    header = [
        "Trained on",
        "Seed",
        "Ranks of the bad hosts",
        "Windows flagged, for the bad host with the fewest",
        "Clean windows flagged",
    ]
    print(
        markdown_table(header, [row for recipe in recipes for row in workstations(root / "logs", recipe)]), flush=True
    )
    header = ["Trained on", "Seed", "Ranks of the other day's two widest scanners", "Sources"]
    print(markdown_table(header, [row for recipe in recipes for row in server(root / "logs", recipe)]), flush=True)
    if arguments.only == ["activity"]:  # sensors give no counts
        return
    with tempfile.TemporaryDirectory() as folder:
        rows = [skab(runs, window, recipe, Path(folder)) for window in _SKAB_WINDOWS for recipe in recipes]
    print(markdown_table(["SKAB", "Seed", "F1", "False alarms", "Missed"], rows))


if __name__ == "__main__":
    main()
