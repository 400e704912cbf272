"""Figures in one style, made without pyplot so that they need no screen and share no state."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ocad.atomic import replacing

_STYLE: dict[Any, Any] = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "legend.frameon": False,
    "legend.fontsize": "small",
    "svg.fonttype": "none",
    "pdf.fonttype": 42,  # many publishers refuse the default, Type 3
}


@contextmanager
def figure(size: tuple[float, float] = (8, 4.5), math: bool = False) -> Iterator[Figure]:
    """Log axes need `math` for their ticks. A figure with a user's text must not have it: a group may be called $x$."""
    with matplotlib.rc_context(_STYLE | {"text.parse_math": math}):
        yield Figure(size, dpi=110, layout="constrained")


@contextmanager
def picture(path: Path, size: tuple[float, float] = (8, 4.5), math: bool = False) -> Iterator[Figure]:
    """A figure that is saved as PNG when the block ends."""
    with figure(size, math) as drawing:
        yield drawing
        save(drawing, path)


def save(drawing: Figure, *paths: Path) -> None:
    """As PNG or PDF, by each name. The layout is worked out once, and then stays."""
    for path in paths:
        with replacing(path) as scratch:
            kind = path.suffix.removeprefix(".")
            drawing.savefig(scratch, format=kind, metadata={"CreationDate": None} if kind == "pdf" else None)
        drawing.set_layout_engine("none")


def as_svg(drawing: Figure) -> str:
    """To stand in a page."""
    svg = io.StringIO()
    drawing.savefig(svg, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    return svg.getvalue()[svg.getvalue().index("<svg") :]


def legend(axes: Axes) -> None:
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1))
