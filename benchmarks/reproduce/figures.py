"""Zhou et al.'s Figure 1, the theorems' rates, and open space risk."""

from pathlib import Path

import numpy as np
import pandas as pd
import torch
from matplotlib.axes import Axes

from benchmarks.markdown import markdown_table
from benchmarks.reproduce.open_space import accepted_shares
from benchmarks.reproduce.tables import settings_by
from ocad import Detector
from ocad.data import NORMAL, DataModule, Labelled
from ocad.evaluation.figures import picture
from ocad.evaluation.summary import Run
from ocad.models.catalogue import MODELS
from ocad.sampling import support
from ocad.theory.bounds import excess_risk_exponent, level_set_exponent
from ocad.theory.densities import Density, checker, hill
from ocad.training import fit

SIDES = (1, 4, 16, 64, 256)
UNGUARDED = {"guard": False}


def _accuracies(run: Run) -> tuple[float, float]:
    """By the rule f > 0 against as many uniform rows as normal ones, and by the threshold against DoS."""
    detector, scores = Detector.load(run.name), pd.read_csv(Path(run.name) / "scores.csv")
    normal, dos = scores[scores.label == 0], scores[scores.group.isin([NORMAL, "dos"])]
    uniform = support(detector.encoder, len(normal), torch.Generator().manual_seed(0))
    with torch.inference_mode():
        rejected = float((detector.scorer.network.anomaly_score(uniform) >= 0).double().mean())
    return (rejected + (normal.score < 0).mean()) / 2, (dos.anomaly == dos.label).mean()


def figure1(runs: Path, pictures: Path) -> str:
    found = settings_by(runs / "figure1", "data.max_rows")
    values = np.array([[_accuracies(run) for run in setting.runs] for setting in found.values()])  # (n, seed, panel)
    titles = ["Normal against uniform, f > 0", "Normal against DoS, calibrated"]
    with picture(pictures / "zhou-figure1.png", (9, 3.4), math=True) as drawing:
        for axes, title, panel in zip(drawing.subplots(1, 2), titles, values.transpose(2, 0, 1), strict=True):
            axes.errorbar(list(found), panel.mean(axis=1), panel.std(axis=1, ddof=1), fmt="o-", capsize=3)
            axes.set(xscale="log", xlabel="n", ylabel="Accuracy", title=title)
    rows = [
        [title, *(f"{value:.3f}" for value in means)]
        for title, means in zip(titles, values.mean(axis=1).T, strict=True)
    ]
    return markdown_table(["n", *map(str, found)], rows)


def _region(axes: Axes, detector: Detector, threshold: float, low: float, high: float) -> np.ndarray:
    """Shade what the detector accepts, and return the grid's points."""
    ticks = np.linspace(low, high, 400)
    points = np.stack(np.meshgrid(ticks, ticks), axis=2).reshape(-1, 2)
    accepted = (detector.score(points) <= threshold).reshape(400, 400)
    axes.imshow(accepted, extent=(low, high, low, high), origin="lower", cmap="Blues", vmin=0, vmax=3)
    return points


def rates(runs: Path, pictures: Path) -> str:
    found = settings_by(runs / "rates", "data.max_rows")
    sizes, rows = np.array(list(found), float), []
    with picture(pictures / "rates.png", (9, 7), math=True) as drawing:
        panels = drawing.subplots(2, 2)
        exponents = {"excess_risk": excess_risk_exponent, "level_set_error": level_set_exponent}
        for axes, (metric, exponent) in zip(panels[0], exponents.items(), strict=True):
            spreads = [spread for setting in found.values() if (spread := setting.spread(metric))]
            means = np.array([spread.mean for spread in spreads])
            axes.errorbar(sizes, means, [spread.std or 0 for spread in spreads], fmt="o-", capsize=3, label="measured")
            for alpha, style in ((1, "--"), (100, ":")):
                slope = exponent(2, alpha, 1)
                label = f"the theorem's slope at alpha = {alpha}: {-slope:.2f}"
                axes.plot(sizes, means[0] * (sizes / sizes[0]) ** -slope, style, color="grey", label=label)
            axes.set(xscale="log", yscale="log", xlabel="n", title=metric.replace("_", " ").capitalize())
            axes.legend()
            cells = [f"{spread.mean:.4f} ± {spread.std or 0:.4f}" for spread in spreads]
            rows.append([metric, *cells, f"{np.polyfit(np.log(sizes), np.log(means), 1)[0]:.2f}"])
        for axes, size in zip(panels[1], (sizes[0], sizes[-1]), strict=True):
            points = _region(axes, Detector.load(found[int(size)].runs[0].name), 0, 0, 1)
            axes.contour(*points.T.reshape(2, 400, 400), checker(points).reshape(400, 400), [1], colors="black")
            axes.set_title(f"n = {size:,.0f}: learned (shaded) and true (line)", fontsize="medium")
    return markdown_table(["n", *map(str, found), "slope"], rows)


class _OneSided(DataModule):
    """A hill of normal rows, with seen anomalies on its right only."""

    def read_train(self) -> Labelled:
        generator = np.random.default_rng(0)
        rows = [Density(hill, 2).sample(2000, generator), generator.normal([1.4, 0.5], [0.15, 0.3], (1000, 2))]
        return Labelled.of(np.vstack(rows), [NORMAL] * 2000 + ["right"] * 1000)


def open_space(runs: Path, pictures: Path, seeds: int = 3) -> str:
    rows = []
    with picture(pictures / "open-space.png", (10, 3.6)) as drawing:
        for axes, name in zip(drawing.subplots(1, 3), ("halfspace", "equality", "geometric"), strict=True):
            kind, shares = MODELS[name], []
            for seed in reversed(range(seeds)):
                data = _OneSided(seen=["right"], seed=seed)
                detector = fit(kind(**UNGUARDED), data).detector
                shares.append(accepted_shares(detector.scorer.network, 2, detector.threshold, SIDES, 400_000))
            rows.append([name, *(f"{share:.2g}" for share in np.mean(shares, axis=0))])
            _region(axes, detector, detector.threshold, -3, 4)
            train = data.train.rows.whole().batch.to_pandas().to_numpy()[::10]
            axes.scatter(*train.T, s=3, c=np.where(data.train.is_anomaly[::10], "C3", "black"))
            axes.set_title(f"{name.capitalize()} separator")
    return markdown_table(["side of the box", *map(str, SIDES)], rows)
