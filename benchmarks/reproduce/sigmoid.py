"""Our runs, ranked as Zhou et al.'s code ranks its own: by a float32 sigmoid, with the last epoch's weights."""

import json
import statistics
from pathlib import Path

import numpy as np
import torch

from benchmarks.markdown import markdown_table
from benchmarks.reproduce.published import ZHOU_GROUPS
from benchmarks.reproduce.tables import settings_by
from ocad import Detector
from ocad.atomic import write_json
from ocad.data import NORMAL, NslKdd
from ocad.evaluation.metrics import ranking_metrics
from ocad.evaluation.results import Results
from ocad.runs.folder import RunFolder

VARIANTS = ("ns_nn2", "ns_nn3", "ns_nn4", "logistic_long")


def measure(run: RunFolder) -> dict[str, float]:
    """Kept in the run's folder, so that the table can be written again without its large checkpoint."""
    path = run.path / "sigmoid.json"
    if not path.exists():
        detector, keys = Detector.load(run.path), run.config()["data"]
        last = torch.load(run.checkpoint, map_location="cpu", weights_only=True)["state_dict"]
        detector.scorer.network.load_state_dict({name.removeprefix("network."): each for name, each in last.items()})
        test = NslKdd(drop=keys["drop"], relabel=keys["relabel"]).test
        logits = Results.of(detector, test).scores
        ranked = -torch.sigmoid(torch.from_numpy(-logits).float()).double().numpy()  # P(normal) rounds to 1
        figures = {"epochs": run.metrics()["epochs"], "tied": float(np.mean(ranked == -1))}
        for group in ZHOU_GROUPS:
            rows = test.is_in([group, NORMAL])
            figures[f"{group} logit"] = ranking_metrics(logits[rows], test.is_anomaly[rows])["aupr"]
            ranking = ranking_metrics(ranked[rows], test.is_anomaly[rows])
            figures |= {f"{group} {name}": ranking[name] for name in ("aupr", "aupr_trapezoid")}
        write_json(path, figures)
    return dict(json.loads(path.read_text()))


def table(runs: Path) -> str:
    found, rows = settings_by(runs / "zhou", "variant"), []
    for variant in filter(found.__contains__, VARIANTS):
        seeds = [measure(RunFolder(Path(run.name))) for run in found[variant].runs]
        mean = {name: statistics.fmean(each[name] for each in seeds) for name in seeds[0]}
        rankings = [
            " / ".join(f"{mean[f'{group} {name}']:.3f}" for group in ZHOU_GROUPS)
            for name in ("logit", "aupr", "aupr_trapezoid")
        ]
        rows.append([variant, f"{mean['epochs']:.0f}", f"{mean['tied']:.0%}", *rankings])
    header = ["variant", "epochs", "rows tied", "by the logit", "by the sigmoid", "the same, trapezoid"]
    return markdown_table(header, rows)
