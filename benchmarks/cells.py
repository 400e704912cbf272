"""The list of wrong cells, made as a user makes it: `cells` with no key, on the very file that it was trained on."""

import json
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import average_precision_score

from benchmarks.datasets import DEVELOPMENT_TABLES, HELD_OUT_TABLES, planted_source
from benchmarks.markdown import markdown_table
from benchmarks.planted import KINDS, Planted
from benchmarks.speed.measuring import Figure, alternate, seconds
from ocad import Detector
from ocad.atomic import write_json
from ocad.data.table import UserTable
from ocad.models import CellClassifier
from ocad.training import fit

DIRTY_TABLES = ("hospital", "flights", "beers", "rayyan")
_CHANCES = (0.05, 0.2, 0.5, 0.8, 1.0)
"""Between these, the chances are compared with the share of cells that are wrong."""

Result = dict[str, Any]


def trained_on(path: Path, seed: int) -> Detector:
    return fit(CellClassifier(), UserTable(train=str(path), seed=seed)).detector


def on_dirty_table(folder: Path, seed: int) -> Result:
    """A cell is wrong if its text differs from that of the clean twin, whose columns may have other names."""
    path = folder / "dirty.csv.gz"
    dirty, clean = (pd.read_csv(each, dtype=str, keep_default_na=False) for each in (path, folder / "clean.csv.gz"))
    is_wrong = dirty.to_numpy() != clean.to_numpy()
    listed = trained_on(path, seed).cells(path)
    places = listed["row"].to_numpy(), dirty.columns.get_indexer(listed["column"])
    found, mended = is_wrong[places], listed["expected"].to_numpy() == clean.to_numpy()[places]
    return {
        "F1": 2 * found.sum() / (len(listed) + is_wrong.sum()),
        "precision": found.sum() / max(len(listed), 1),
        "recall": found.sum() / is_wrong.sum(),
        "right among the expected values": mended[listed["expected"] != ""].mean(),
        "mended among the found": mended[found].mean(),
    }


def on_planted_errors(path: Path, seed: int) -> Result:
    """One half of a table gets errors. It is checked after training on itself, and after training on the other."""
    table = Planted(planted_source(path), list(KINDS), seed=seed)
    clean, (spoilt, is_wrong) = table.train.rows.whole().batch.to_pandas(), table.spoilt()
    with TemporaryDirectory() as folder:
        clean_file, spoilt_file = Path(folder, "clean.csv"), Path(folder, "spoilt.csv")
        clean.to_csv(clean_file, index=False)
        spoilt.to_csv(spoilt_file, index=False)
        of_clean, of_spoilt = trained_on(clean_file, seed), trained_on(spoilt_file, seed)
        needless = of_clean.cells(clean_file)
        cells = of_spoilt.cells(spoilt_file, min_probability=_CHANCES[0])
    are_wrong = is_wrong.to_numpy()[cells["row"], is_wrong.columns.get_indexer(cells["column"])]
    are_listed, has_error = cells["probability"].to_numpy() > 0.5, is_wrong.any(axis=1)
    return {
        "AP, trained on clean rows": average_precision_score(has_error, of_clean.score(spoilt)),
        "AP, trained on itself": average_precision_score(has_error, of_spoilt.score(spoilt)),
        "precision": are_wrong[are_listed].mean(),
        "recall": are_wrong[are_listed].sum() / is_wrong.to_numpy().sum(),
        "clean rows with a listed cell": needless["row"].nunique() / len(clean),
        "chances": list(zip(cells["probability"].tolist(), are_wrong.tolist(), strict=True)),
    }


def stock(rows: int) -> pd.DataFrame:
    """20 columns: 12 numbers that go together, 4 columns that an article fixes, its code, a size, a date and an id."""
    generator = np.random.default_rng(0)
    numbers = np.exp(generator.normal(size=(rows, 4)) @ generator.normal(size=(4, 12)) / 3)
    articles, days = generator.integers(rows // 20, size=rows), generator.integers(1000, size=rows)
    table = pd.DataFrame(numbers.round(3)).add_prefix("x")
    for name, values in (("maker", 300), ("shelf", 40), ("family", 12), ("unit", 3)):
        table[name] = [f"{name} {article % values}" for article in articles]
    return table.assign(
        article=[f"A-{article:05}" for article in articles],
        size=generator.choice(["small", "medium", "large"], rows),
        day=np.datetime64("2020-01-01") + days,
        id=[f"{each:08x}" for each in generator.permutation(rows)],
    )


def growth() -> Result:
    """The seconds to train on a file and to list its cells."""
    with TemporaryDirectory() as folder:
        runs = {}
        for rows in (10_000, 100_000):
            stock(rows).to_csv(path := Path(folder, f"{rows}.csv"), index=False)
            runs[str(rows)] = partial(seconds, partial(lambda path: trained_on(path, 0).cells(path), path))
        return alternate(runs, repeats=3)


def kept(path: Path, measure: Callable[[], Result]) -> Result:
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        write_json(path, measure())
        print(f"{path.stem}: done", flush=True)
    return dict(json.loads(path.read_text()))


def results(measure: Callable[[Path, int], Result], paths: Sequence[Path], seeds: int, folder: Path) -> pd.DataFrame:
    """A row for each table and seed."""
    runs = [(path.name.partition(".")[0], path, seed) for path in paths for seed in range(seeds)]
    rows = [kept(folder / f"cells of {name} {seed}.json", partial(measure, path, seed)) for name, path, seed in runs]
    return pd.DataFrame(rows, index=[name for name, _, _ in runs])


def means(runs: pd.DataFrame) -> pd.DataFrame:
    return runs.groupby(level=0, sort=False).mean(numeric_only=True)


def as_table(figures: pd.DataFrame) -> str:
    rows = [[str(name), *(f"{value:.3f}" for value in row)] for name, row in figures.iterrows()]
    return markdown_table(["", *figures.columns], rows)


def calibration(planted: pd.DataFrame) -> pd.DataFrame:
    cells = pd.DataFrame(planted["chances"].sum(), columns=["mean chance", "share that is wrong"])
    return cells.groupby(pd.cut(cells["mean chance"], _CHANCES).rename(None), observed=True).mean()


def targets(dirty: pd.DataFrame, planted: pd.DataFrame, took: Result) -> Iterator[Figure]:
    yield Figure("F1 on hospital", dirty["F1"]["hospital"], at_least=0.85)
    yield Figure("F1 on flights", dirty["F1"]["flights"], at_least=0.5)
    right = dirty["right among the expected values"]["hospital"]
    yield Figure("right among hospital's expected values", right, at_least=0.9)
    loss = planted["AP, trained on clean rows"] - planted["AP, trained on itself"]
    yield Figure("mean AP lost by training on the checked rows", loss.mean(), at_most=0.05)
    most = planted["clean rows with a listed cell"].max()
    yield Figure("clean rows with a listed cell, in the worst table", most, at_most=0.01)
    yield Figure("seconds to train on 10,000 rows and check them", took["10000"])
    yield Figure("the time of 100,000 rows over that", took["100000"] / took["10000"], at_most=12)


def report(root: Path, seeds: int, folder: Path) -> str:
    """Each finished run is kept in the folder."""
    twins = [root / "dirty" / name for name in DIRTY_TABLES]
    tables = [root / "tables" / name for name in (*DEVELOPMENT_TABLES, *HELD_OUT_TABLES)]
    if missing := [path for path in (*twins, *tables) if not path.exists()]:
        return f"Wrong cells are not measured, since {missing[0]} is missing.\n"
    dirty = means(results(on_dirty_table, twins, seeds, folder))
    planted = results(on_planted_errors, tables, seeds, folder)
    figures = targets(dirty, means(planted), kept(folder / "growth of cells.json", growth))
    sections = [
        f"Wrong cells of dirty tables\n\n{as_table(dirty)}",
        f"Errors planted in 5% of the rows\n\n{as_table(means(planted))}",
        f"The chances given to their cells\n\n{as_table(calibration(planted))}",
        "".join(f"    {figure}\n" for figure in figures),
    ]
    return "\n".join(sections)
