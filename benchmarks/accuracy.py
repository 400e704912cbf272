"""Run ocad's models beside Isolation Forest, nearest neighbours, ECOD and LUNAR, on identical splits.

Each finished fit is kept in the output folder, so the same command goes on where it stopped.
"""

import argparse
import json
import logging
import os
import re
import time
import warnings
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
import yaml

from benchmarks.datasets import CONFIRMATION, DEVELOPMENT, DataSet, find_data_sets
from benchmarks.markdown import markdown_table
from benchmarks.peers import Ecod, Lunar
from ocad.atomic import write_json, write_text
from ocad.evaluation.comparison import Comparison
from ocad.evaluation.comparison_report import CAPTION, ranking_table, write_comparison
from ocad.evaluation.figures import legend, picture
from ocad.evaluation.metrics import ranking_metrics
from ocad.models import Model
from ocad.models.catalogue import MODELS
from ocad.training import Loop, fit

PEERS = ["isolation_forest", "knn", "ecod", "lunar"]
KINDS: dict[str, type[Model]] = MODELS | {"ecod": Ecod, "lunar": Lunar}


def measure(data_set: DataSet, model: str, seed: int, hidden: float | None) -> dict[str, Any]:
    """`model` is a name, with any settings after it: `graded,model.width=128,trainer.max_epochs=4`."""
    name, *changes = re.split(r",(?=\w+\.\w+=)", model)
    settings: dict[str, dict[str, Any]] = {"data": {}, "model": {}, "trainer": {}}
    for change in changes:
        key, value = change.split("=")
        settings[key.split(".")[0]][key.split(".")[1]] = yaml.safe_load(value)
    data = data_set.build(seed=seed, **settings["data"], **({} if hidden is None else {"hidden": hidden}))
    data.check()
    fitted = fit(KINDS[name](**settings["model"]), data, Loop(**settings["trainer"]))
    encoder, scorer = fitted.detector.encoder, fitted.detector.scorer
    encoded, start = encoder.encode(encoder.read(data.test.rows.whole())), time.perf_counter()
    scores = scorer.network.anomaly_score(encoded.features).numpy() if name == "ecod" else scorer(encoded)
    speed, is_anomaly = len(scores) / (time.perf_counter() - start), data.test.is_anomaly
    result = ranking_metrics(scores, is_anomaly) | {
        "fit_seconds": fitted.detector.origin.fit_seconds,
        "rows_per_second": speed,
    }
    for group in set(np.asarray(data.test.groups)[is_anomaly]):
        rows = (data.test.groups == group) | ~is_anomaly
        result[f"aupr_{group}"] = ranking_metrics(scores[rows], is_anomaly[rows])["aupr"]
    return result


def run(arguments: argparse.Namespace) -> pd.DataFrame:
    data_sets = [
        each
        for each in find_data_sets(arguments.data, arguments.adbench or arguments.data / "adbench")
        if arguments.half in (None, each.half) and (not arguments.only or each.name in arguments.only)
    ]
    if not data_sets:
        raise SystemExit(f"There is no data set under {arguments.data}. Pass --data or --adbench.")
    (arguments.output / "fits").mkdir(parents=True, exist_ok=True)
    records = []
    for seed, hidden, data_set, model in product(
        range(arguments.seeds), arguments.hidden or [None], data_sets, [*arguments.models, *arguments.peers]
    ):
        if hidden is not None and not data_set.is_adbench:
            continue
        path = arguments.output / "fits" / f"{data_set.name} {model} {seed} {hidden}.json"
        if not path.exists():
            write_json(path, result := measure(data_set, model, seed, hidden))
            print(f"{path.stem}: AUPR {result['aupr']:.3f} in {result['fit_seconds']:.1f} s", flush=True)
        about = {"data": data_set.name, "half": data_set.half, "adbench": data_set.is_adbench, "model": model}
        records.append(about | {"seed": seed, "hidden": hidden} | json.loads(path.read_text()))
    return pd.DataFrame(records)


def table(frame: pd.DataFrame) -> str:
    def cell(value: float) -> str:
        return f"{value:,.0f}" if value >= 100 else f"{value:.3f}" if value <= 1 else f"{value:.1f}"

    return markdown_table(
        ["", *map(str, frame.columns)], [[str(name), *map(cell, row)] for name, row in frame.iterrows()]
    )


def summarise(fits: pd.DataFrame, output: Path) -> str:
    def means(rows: pd.DataFrame, values: str, index: str = "data") -> pd.DataFrame:
        return rows.pivot_table(values, index, "model", sort=False)

    if fits["hidden"].notna().any():
        return "Mean AUPR on the ADBench tables, by the share of hidden anomalies\n\n" + table(
            means(fits, "aupr", "hidden")
        )
    aupr, overall = means(fits, "aupr"), {}
    tables = fits[fits["adbench"]]
    for label, rows in [
        *((half, tables[tables["half"] == half]) for half in (DEVELOPMENT, CONFIRMATION)),
        ("all", tables),
    ]:
        if len(rows):
            overall[f"ADBench, {label}: AUPR"] = means(rows, "aupr").mean()
            overall[f"ADBench, {label}: AUROC"] = means(rows, "auroc").mean()
    overall["Median seconds to fit"] = means(fits, "fit_seconds").median()
    overall["Median rows scored a second"] = means(fits, "rows_per_second").median()
    if len(kdd := fits[fits["data"] == "nsl_kdd"]):
        for group in ("dos", "probe", "r2l", "u2r"):
            overall[f"NSL-KDD, {group}: AUPR"] = means(kdd, f"aupr_{group}").mean()
    with picture(output / "accuracy.png", (8, 1.2 + 0.28 * len(aupr))) as drawing:
        axes = drawing.subplots()
        for model, marker in zip(aupr, "o" + "xs+^vD" * len(aupr.columns), strict=False):
            axes.plot(aupr[model], aupr.index, marker, label=model, fillstyle="full" if marker == "o" else "none")
        axes.set(xlabel="Average precision, mean over seeds", xlim=(0, 1.02), ylim=(len(aupr) - 0.5, -0.5))
        axes.grid(axis="y", color="0.92")
        legend(axes)
    parts = {"Overall": pd.DataFrame(overall).T, "AUPR": aupr, "AUROC": means(fits, "auroc")}
    sections = [f"{title}\n\n{table(frame)}" for title, frame in parts.items()]
    return "\n".join([*ranking(aupr, output), *sections])


def ranking(aupr: pd.DataFrame, output: Path) -> list[str]:
    """As `ocad-report` gives it. There is none for one model or one data set."""
    comparison = Comparison(aupr)
    if not comparison.has_ranking:
        return []
    write_comparison(comparison, output)
    return [" ".join([CAPTION, *comparison.remarks()]) + "\n", markdown_table(*ranking_table(comparison))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=["graded"], help="such as theory, or graded,model.width=128")
    parser.add_argument("--peers", nargs="*", default=PEERS, choices=sorted(KINDS))
    parser.add_argument("--data", type=Path, default=Path(os.environ.get("OCAD_DATA", "data")))
    parser.add_argument("--adbench", type=Path, help="a folder of .npz files (default: adbench under --data)")
    parser.add_argument("--half", choices=[DEVELOPMENT, CONFIRMATION])
    parser.add_argument("--only", nargs="+", metavar="DATA_SET")
    parser.add_argument("--hidden", nargs="+", type=float, help="shares of anomalies to hide in the training rows")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--output", type=Path, default=Path("outputs/accuracy"))
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", module="sklearn|pyod|scipy")
    logging.getLogger("ocad").setLevel(logging.ERROR)
    fits = run(arguments)
    name = "hidden" if arguments.hidden else "accuracy"
    fits.to_csv(arguments.output / f"{name}.csv", index=False)
    write_text(arguments.output / f"{name}.md", text := summarise(fits, arguments.output))
    print(f"\n{text}\n{torch.get_num_threads()} thread(s). Results are in {arguments.output}")


if __name__ == "__main__":
    main()
