"""Fill the templates, and write the page."""

import base64
import hashlib
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path

import jinja2
import numpy as np

from ocad.atomic import write_text
from ocad.errors import listing, printable
from ocad.scoring.trained import Trained
from ocad.triage.casebook import Casebook
from ocad.triage.firsts import ON_A_PAGE, Listed
from ocad.triage.page.chance import are_many, headline, standing_out
from ocad.triage.page.charts import height, timelines
from ocad.triage.page.command import Source, entity_text
from ocad.triage.page.entries import Entries
from ocad.triage.page.findings import MOST_EXPLAINED
from ocad.triage.page.firsts import first_lines
from ocad.triage.page.index import packed_index, quiet_entities
from ocad.triage.page.outline import Outline
from ocad.triage.tally import Overview
from ocad.triage.wording import rounded

MOST_SHOWN = 300
_REASONS = 3
_MOST_QUIET_LISTED = 10_000
_MOST_BYTES, _LEAST_FOR_THE_INDEX = 4_900_000, 1_000_000
_INDEX = "<!-- index -->"
_SCRIPTS = ("marks.js", "marking.js", "search.js", "page.js")

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("ocad.triage.page"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    finalize=lambda value: printable(value) if type(value) is str else value,
)


def write_page(
    path: Path,
    trained: Trained,
    casebook: Casebook,
    overview: Overview,
    firsts: Listed | None,
    source: Source,
    by: Sequence[str],
    top: int | None,
    reasons: int,
) -> None:
    """`by`, `top` and `reasons` are as the keys of `ocad-score`."""
    grain, calibration = trained.stage.grain, trained.calibration
    by = by or grain.entity
    outline = Outline.of(casebook.cases(), has_entities=bool(by))
    shown, timeline = min(outline.size, top or MOST_SHOWN, MOST_SHOWN), outline.cases.timeline
    entries = Entries(trained, outline, casebook.measures(), source, by, shown, reasons or _REASONS)
    quiet, script = quiet_entities(entries), "\n".join(map(_part, _SCRIPTS))
    has_one_timeline = outline.kind == "episode" and len(timeline.times)
    above, listed_firsts = standing_out(outline), firsts.in_order()[:ON_A_PAGE] if firsts and firsts.parts else None
    page = _TEMPLATES.get_template("page.html").render(
        inputs=listing(source.patterns, most=2),
        overview=overview,
        headline=headline(outline, above, overview),
        above=above,
        are_many=are_many(overview),
        calibration_rows=len(calibration.scores),
        zone=trained.time_zone,
        firsts=None if listed_firsts is None else first_lines(listed_firsts, trained),
        all_firsts=firsts.count if firsts else 0,
        is_endless=bool(firsts and firsts.is_endless),
        outline=outline,
        entries=entries.all(),
        listed=min(outline.size, top or outline.size),
        by=", ".join(by),
        grain=grain,
        expects_values=trained.expects_values,
        fpr=rounded(100 * calibration.fpr),
        threshold=height(calibration.surprises(np.array([calibration.threshold])))[0],
        whole_timeline=timelines(timeline, [0], grain.length or 1, trained.time_zone)[0] if has_one_timeline else None,
        quiet=len(quiet),
        quiet_names=sorted(map(entity_text, timeline.names.take(quiet[:_MOST_QUIET_LISTED]).to_pylist())),
        unexplained=max(len(outline.entry_of) - MOST_EXPLAINED, 0),
        forgotten=casebook.forgotten,
        style=_part("page.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    allowed = casebook.allowed.difference(timeline.names.to_pylist()) if casebook.allowed else ()
    room = max(_MOST_BYTES - len(page.encode()), _LEAST_FOR_THE_INDEX)
    write_text(path, page.replace(_INDEX, packed_index(entries, allowed, room)))


def _part(name: str) -> str:
    return (files("ocad.triage.page") / "templates" / name).read_text(encoding="utf-8")
