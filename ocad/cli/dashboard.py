"""`ocad-dashboard`."""

from typing import Any

from ocad.cli.arguments import Items, keyword_command
from ocad.cli.console import Exit, say
from ocad.errors import InputError, needing_extra
from ocad.settings import plain_key

_KEYS = ("model.width", "model.depth", "model.loss", "data.anomaly_ratio")


def workspace(entity: str, project: str, keys: list[str]) -> Any:
    """Built here, and sent nowhere until it is saved."""
    with needing_extra("dashboard", "The dashboard"):
        import wandb_workspaces.reports.v2 as panels
        import wandb_workspaces.workspaces as views

    axes: list[Any] = [panels.ParallelCoordinatesPlotColumn(panels.Config(plain_key(key)), key) for key in keys]
    axes += [panels.ParallelCoordinatesPlotColumn(panels.SummaryMetric(name)) for name in ("dev_aupr", "aupr")]
    bars = ("dev_aupr", "aupr", "auroc", "fpr")
    results: list[Any] = [
        panels.ParallelCoordinatesPlot(title="Settings", columns=axes),
        *(panels.BarPlot(title=name, metrics=[name], groupby_rangefunc="stddev") for name in bars),
    ]
    logged = ("dev_aupr", "train_loss", "val_loss", "val_aupr")
    curves: list[Any] = [panels.LinePlot(x="epoch", y=[name]) for name in logged]
    pictures: list[Any] = [panels.MediaBrowser(media_keys=[name]) for name in ("precision_recall", "score_histogram")]
    precision_recall = panels.CustomChart(
        query={"summaryTable": {"tableKey": "pr_curve_table"}},
        chart_name="wandb/line/v0",
        chart_fields={"x": "recall", "y": "precision"},
        chart_strings={"title": "Precision against recall"},
    )
    trial = panels.Config("search_trial")
    progress: list[Any] = [
        panels.ScatterPlot(title=f"{name} by trial", x=trial, y=panels.SummaryMetric(name), running_ymax=True)
        for name in ("dev_aupr", "val_auroc")
    ]
    sections = {"Results": results, "Search": progress, "Training": curves, "Scores": [precision_recall, *pictures]}
    return views.Workspace(
        entity=entity,
        project=project,
        name="ocad",
        sections=[views.Section(name=name, panels=each, is_open=True) for name, each in sections.items()],
        runset_settings=views.RunsetSettings(groupby=[views.Config("setting")]),
    )


def run(*, entity: str, project: str = "ocad", keys: Items | None = None) -> Exit:
    """Save a dashboard for sweeps to your wandb project. This needs `wandb login`, and the network.

    Keys:
      entity=NAME       your wandb user or team
      project=NAME      (default: ocad)
      keys=[KEY,...]    the axes of the parallel-coordinates panel (default: width, depth, loss and n'/n)

    Example:
      ocad-dashboard entity=my-team keys=[model.margins,model.bump]
    """
    view = workspace(entity, project, keys or list(_KEYS))
    from wandb.errors import Error

    try:
        say(f"The dashboard is at {view.save().url}")
    except Error as error:
        raise InputError(
            f"wandb refused the dashboard: {str(error).splitlines()[0]}\nHave you run `wandb login`?"
        ) from None
    return Exit.DONE


main = keyword_command(run)
