"""`ocad-dashboard`."""

from typing import Any

from ocad.cli.arguments import Items, keyword_command
from ocad.cli.console import Exit, say
from ocad.errors import InputError, needing_extra

_KEYS = ("model.width", "model.depth", "model.loss", "data.anomaly_ratio")


def workspace(entity: str, project: str, keys: list[str]) -> Any:
    """Built here, and sent nowhere until it is saved."""
    with needing_extra("dashboard", "The dashboard"):
        import wandb_workspaces.reports.v2 as panels
        import wandb_workspaces.workspaces as views

    class FlatKey(panels.ParallelCoordinatesPlotColumn):
        """The library takes a dotted name for a path into nested dictionaries, and ours are flat."""

        def _to_model(self) -> Any:
            return super()._to_model().model_copy(update={"accessor": f"config:{self.display_name}.value"})

    axes: list[Any] = [FlatKey(panels.Config(key), display_name=key) for key in keys]
    axes.append(panels.ParallelCoordinatesPlotColumn(panels.SummaryMetric("aupr")))
    results: list[Any] = [
        panels.ParallelCoordinatesPlot(title="Settings", columns=axes),
        *(panels.BarPlot(title=name, metrics=[name], groupby_rangefunc="stddev") for name in ("aupr", "auroc", "fpr")),
    ]
    logged = ("dev_aupr", "train_loss", "val_loss", "val_aupr")
    curves: list[Any] = [panels.LinePlot(x="epoch", y=[name]) for name in logged]
    pictures: list[Any] = [panels.MediaBrowser(media_keys=[name]) for name in ("precision_recall", "score_histogram")]
    sections = {"Results": results, "Training": curves, "Scores": pictures}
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
