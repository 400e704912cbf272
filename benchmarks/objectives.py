"""Which search objective agrees best with the test figures.

The same random settings of `experiment=search` are trained on each data set. NSL-KDD is for choosing an objective, and
UNSW-NB15 for confirming it. The same command goes on where it stopped.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.markdown import markdown_table
from benchmarks.search import train
from ocad.data.base.downloads import data_folder
from ocad.runs.folder import read_runs
from ocad.runs.objective import DEVELOPMENT

SEARCHED = ["model.width", "model.depth", "model.loss", "data.anomaly_ratio"]
TABLES = ["2_annthyroid", "6_cardio", "12_fault", "20_letter", "30_satellite", "35_SpamBase"]
CASES = ("nsl_kdd", "adbench", "unsw_nb15")
_TRIALS_OF_A_SEARCH = 20


def with_unseen_families(folder: Path) -> list[str]:
    """Half of UNSW-NB15's rows train, but every second family of attacks is only among the test rows."""
    rows = pd.read_csv(data_folder(None, "tables") / "unsw_nb15.csv.gz").drop(columns="id")
    unseen = sorted(set(rows.attack_cat) - {"Normal"})[1::2]
    is_test = np.random.default_rng(0).random(len(rows)) < 0.5
    folder.mkdir(parents=True, exist_ok=True)
    for name, part in (("train", rows[~is_test & ~rows.attack_cat.isin(unseen)]), ("test", rows[is_test])):
        part.to_csv(folder / f"{name}.csv", index=False)
    files = [f"data.{name}='{folder / name}.csv'" for name in ("train", "test")]
    return ["data=table", *files, "data.label=label", "data.group=attack_cat"]


def figures(case: str, output: Path, trials: int) -> pd.DataFrame:
    """A row for each setting. Over several tables, each figure is their mean."""
    if case == "unsw_nb15":
        keys = with_unseen_families(output / "rows")
    else:
        keys = [f"data={case}", *([f"data.name={','.join(TABLES)}", "data.known=50"] if case == "adbench" else [])]
    drawing = ["search.sampler=random", f"search.trials={trials}", f"search.parallel={trials}"]
    train(output / case, "experiment=search", *keys, *drawing)
    runs = [{key: run.settings[key] for key in SEARCHED} | run.figures for run in read_runs([output / case])]
    return pd.DataFrame(runs).groupby(SEARCHED)[[*DEVELOPMENT, "aupr"]].mean()


def agreement(objective: pd.Series, test: pd.Series) -> list[str]:
    """Their rank correlation, and the test figure of the winner among 20 of the settings, over many such draws."""
    generator = np.random.default_rng(0)
    winners = [test[objective.sample(_TRIALS_OF_A_SEARCH, random_state=generator).idxmax()] for _ in range(1000)]
    return [f"{objective.corr(test, method='spearman'):.2f}", f"{np.mean(winners):.3f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", default=CASES, choices=CASES)
    parser.add_argument("--trials", type=int, default=40)
    parser.add_argument("--output", type=Path, default=Path("outputs/objectives"))
    arguments = parser.parse_args()
    found = {case: figures(case, arguments.output.absolute(), arguments.trials) for case in arguments.cases}
    for case, own in found.items():
        objectives = {name: own[name] for name in DEVELOPMENT}
        if "adbench" in found:
            objectives["dev_aupr over ADBench's tables"] = found["adbench"]["dev_aupr"]
        rows = [[name, *agreement(objective, own["aupr"])] for name, objective in objectives.items()]
        rows += [["any setting", "", f"{own['aupr'].mean():.3f}"], ["aupr itself", *agreement(own.aupr, own.aupr)]]
        print(f"{case}\n\n{markdown_table(['objective', 'rank correlation', 'test AUPR of its winner'], rows)}")


if __name__ == "__main__":
    main()
