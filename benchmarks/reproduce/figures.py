"""Zhou et al.'s Figure 1, the theorems' rates, and open space risk."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes

from benchmarks.markdown import markdown_table
from benchmarks.reproduce.tables import settings_by
from ocad import Detector
from ocad.data.one_sided import OneSided
from ocad.evaluation.figures import picture
from ocad.evaluation.measures import SIDES
from ocad.theory.bounds import excess_risk_exponent, level_set_exponent
from ocad.theory.densities import checker

ATTACKS = ("dos", "probe", "u2r", "r2l")


def figure1(runs: Path, pictures: Path) -> str:
    found, rows = settings_by(runs / "figure1", "data.max_rows"), []
    panels = {
        "Against uniform rows, f > 0": {"uniform": "accuracy_uniform"},
        "Against each attack, f > 0": {name: f"groups.{name}.accuracy_uncalibrated" for name in ATTACKS},
        "Against each attack, calibrated": {name: f"groups.{name}.accuracy" for name in ATTACKS},
    }
    with picture(pictures / "zhou-figure1.png", (11, 3.4), math=True) as drawing:
        for axes, (title, lines) in zip(drawing.subplots(1, 3, sharey=True), panels.items(), strict=True):
            for name, metric in lines.items():
                spreads = [spread for setting in found.values() if (spread := setting.spread(metric))]
                means, deviations = [each.mean for each in spreads], [each.std or 0 for each in spreads]
                colour = "black" if name == "uniform" else None
                axes.errorbar(list(found), means, deviations, fmt="o-", capsize=3, label=name, color=colour)
                rows.append([f"{name},{title.partition(',')[2]}", *(f"{mean:.3f}" for mean in means)])
            axes.set(xscale="log", xlabel="n", title=title)
        drawing.axes[0].set(ylabel="Accuracy", ylim=(0.3, 1.02))
        drawing.axes[-1].legend()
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


def open_space(runs: Path, pictures: Path) -> str:
    found, rows, train = settings_by(runs / "open_space", "model"), [], OneSided().train
    with picture(pictures / "open-space.png", (10, 3.6)) as drawing:
        for axes, name in zip(drawing.subplots(1, 3), ("halfspace", "equality", "geometric"), strict=True):
            shares = (found[name].spread(f"open_space_{side}") for side in SIDES)
            rows.append([name, *(f"{share.mean:.2g}" for share in shares if share)])
            detector = Detector.load(found[name].runs[0].name)
            _region(axes, detector, detector.threshold, -3, 4)
            points = train.rows.whole().batch.to_pandas().to_numpy()[::10]
            axes.scatter(*points.T, s=3, c=np.where(train.is_anomaly[::10], "C3", "black"))
            axes.set_title(f"{name.capitalize()} separator")
    return markdown_table(["side of the box", *map(str, SIDES)], rows)
