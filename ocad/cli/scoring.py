"""`ocad-score`: its keys, its outputs, and its watch. It never imports Lightning or Hydra."""

import logging
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ocad.atomic import write_json
from ocad.cli.arguments import Items, keyword_command, load_detector, refuse_overwriting
from ocad.cli.console import Exit, say
from ocad.errors import InputError, Interrupted
from ocad.features.times.clock import Duration, microseconds
from ocad.settings import Count, Fraction, FractionOrZero, Natural
from ocad.tables import find_files
from ocad.tables.files import expanded
from ocad.tables.names import loosely
from ocad.tables.options import read_options
from ocad.tables.writer import STANDARD_OUTPUT, check_writable, is_stream, table_writer
from ocad.triage.page.command import Source
from ocad.triage.verdicts import VERDICT, has_verdicts
from ocad.watch.inputs import Watched
from ocad.watch.signals import Signals, admit_hangups

if TYPE_CHECKING:
    import pyarrow as pa

    from ocad.detector import Detector
    from ocad.detector.scoring_pass import ScoringPass
    from ocad.scoring.scored import Scored
    from ocad.triage.casebook import Casebook
    from ocad.triage.cells import DoubtfulCells
    from ocad.watch.loop import Watch

_NAMED_MOVES = 5

log = logging.getLogger(__name__)


def run(
    *,
    detector: Path,
    input: Items,
    output: Path = STANDARD_OUTPUT,
    fpr: Fraction | None = None,
    keep: Items | None = None,
    explain: Natural = 0,
    top: Count | None = None,
    by: Items | None = None,
    episodes: Path | None = None,
    firsts: Path | None = None,
    cells: Path | None = None,
    min_probability: FractionOrZero | None = None,
    report: Path | None = None,
    summary: Path | None = None,
    allow: Path | None = None,
    adapt: bool | None = None,
    alerts_only: bool = False,
    follow: bool = False,
    state: Path | None = None,
    wait: Duration | None = None,
    fail_on_alert: bool = False,
    device: str = "cpu",
    config_dir: str | None = None,
    **reading: Any,
) -> Exit:
    """Score tables, logs or packet captures of any size with a saved detector.

    Keys:
      detector=PATH        the detector file or its run folder
      input=FILE           a table, a log or a capture; also a folder, a list, a quoted glob, or - for standard input
      output=FILE          .csv, .tsv, .jsonl, .csv.gz or .parquet (default: standard output)
      fpr=RATE             another false-alarm rate than the detector's
      keep=[COLUMN,...]    input columns to copy, beside the identifiers, addresses and times
      explain=K            the K columns most to blame for each alert
      top=N                only the N worst alerts, worst first, with their file and line
      by=[COLUMN,...]      one row for each group: its worst alert, and how many it has. With windows,
                           the entities are ranked by all of theirs
      episodes=FILE        with a time, one row for each run of an entity's alerts
      firsts=FILE          each kind of message or value when it first comes, for its entity or at all
      cells=FILE           with model=cells, each doubtful cell, the value expected and the chance that it is wrong
      min_probability=P    list the cells whose chance is above this (default: 0.5)
      report=FILE.html     a page that says what happened, on which alerts can be searched and marked
      allow=FILE           raise no alert for these: a line for each address, range, entity or COLUMN=VALUE
      adapt=false          with a time, keep the scales and the threshold that training found (default: they run along)
      alerts_only=true     write only the rows that are flagged
      follow=true          go on as the last input grows and is rotated, and add to the output until stopped.
                           Of a glob, it follows the newest file. SIGHUP loads the detector and the allow list again
      state=FILE           remember what has been scored, and go on from there next time. With follow=true the
                           default is the output's name with .state, and state=none keeps none
      wait=TIME            how long a live window waits for late records (default: as training showed)
      bad_rows=skip        count and name damaged rows, and go on (default: stop, but skip with follow or state)
      summary=FILE.json    the closing counts, for a script
      fail_on_alert=true   exit with 3 if any row is flagged
      device=cuda          score on a GPU, such as cuda or cuda:1 (default: cpu)
      --config-dir DIR     the folder with your own model, if the detector has one
      separator= decimal= header= encoding= sheet= quotes= records= year=    for a file that reads in two ways
      pattern= gap_words=[WORD,...]    as in training, whose own the detector remembers

    Examples:
      ocad-score detector=my-run input=today.csv output=scores.csv
      ocad-score detector=my-run input='logs/*.log.gz' output=alerts.csv top=20 explain=3 by=[id.orig_h]
      ocad-score detector=my-run input=conn.log output=alerts.jsonl follow=true alerts_only=true
      tcpdump -U -w - | ocad-score detector=my-run input=-

    Exit codes: 0 done, 2 bad input, 1 any other failure, 3 alerts found.
    """
    state = _state(state, follow, output, input)
    if min_probability is not None and not cells:
        raise InputError("min_probability chooses among the doubtful cells. Name their file with cells=FILE.")
    files = output, episodes, firsts, cells, report, summary
    outputs = Outputs(*files, by or (), keep or (), top, explain, alerts_only, state, follow)
    if outputs.is_added_to:
        inputs = Watched.of(input, outputs.files, follow, has_begun=bool(state and state.exists()))
        paths, reading = inputs.present(), {"bad_rows": "skip"} | reading
    else:
        admit_hangups()
        paths = find_files(input)
    options = read_options(**reading)
    outputs.check(paths, [detector, detector / "detector.safetensors", *([allow] if allow else [])])
    waiting = None if wait is None else microseconds(wait)
    keys = {"detector": expanded(detector).absolute(), **reading}
    keys |= {"config_dir": expanded(config_dir).absolute()} if config_dir else {}
    keys |= {"rotated": "true"} if outputs.is_added_to else {}
    source = Source(paths, input, [f"{key}={value}" for key, value in keys.items()])

    def load() -> "ScoringPass":
        from ocad.detector.scoring_pass import ScoringPass
        from ocad.triage.cells import MORE_LIKELY_WRONG, CellKeys

        loaded = load_detector(detector, config_dir).with_fpr(fpr).to(device)
        outputs.check_for(loaded, wait)
        least = MORE_LIKELY_WRONG if min_probability is None else min_probability
        of_cells = CellKeys(least, names_source=outputs.is_added_to or len(paths) > 1) if cells else None
        return ScoringPass(
            loaded, options, by or (), keep or (), allow, adapt, outputs.needs_cases, bool(firsts or report), of_cells
        )

    if outputs.is_added_to:
        alerts = _watch(inputs, outputs, source, load, waiting, partial(_share_threads, device))
    else:
        scoring = load()
        outputs.write(scoring, source, waiting, _share_threads(device))
        _conclude(scoring)
        alerts = scoring.tally.counts.alerts
    return Exit.ALERTS if fail_on_alert and alerts else Exit.DONE


def _state(named: Path | None, follow: bool, output: Path, inputs: list[str]) -> Path | None:
    """A pipe cannot be read again, and has nothing beside it."""
    if named:
        return None if str(named) == "none" else named
    if follow and not any(map(is_stream, [output, *map(Path, inputs)])):
        return output.with_name(f"{output.name}.state")
    return None


def _share_threads(device: str) -> int:
    """The command owns its process, so it limits torch in every thread, the one that reads and explains too."""
    import torch

    from ocad.scoring.cores import scoring_threads

    if threads := scoring_threads(torch.device(device)):
        torch.set_num_threads(torch.get_num_threads() // threads)
    return threads


@dataclass(frozen=True)
class Outputs:
    """What the command is asked to write."""

    table: Path
    episodes: Path | None
    firsts: Path | None
    cells: Path | None
    report: Path | None
    summary: Path | None
    by: Sequence[str]
    keep: Sequence[str]
    top: int | None
    explain: int
    alerts_only: bool
    state: Path | None
    follow: bool

    @property
    def is_added_to(self) -> bool:
        """Whether the table gains rows as they come, after those of any earlier run."""
        return self.follow or self.state is not None

    @property
    def needs_cases(self) -> bool:
        return bool(self.episodes or self.report)

    @property
    def files(self) -> list[Path]:
        files = [self.table, self.episodes, self.firsts, self.cells, self.report, self.summary, self.state]
        return list(filter(None, files))

    @property
    def _copies_verdicts(self) -> bool:
        return VERDICT in map(loosely, [*self.by, *self.keep])

    def check(self, inputs: Sequence[Path], settings: Sequence[Path]) -> None:
        tables = {"episodes": self.episodes, "firsts": self.firsts, "cells": self.cells}
        others = tables | {"report": self.report, "summary": self.summary, "state": self.state}
        added_to = [self.table, *filter(None, [self.firsts, self.cells, self.state])] if self.is_added_to else []
        refuse_overwriting(self.files, [*inputs, *settings], added_to=added_to, copies_verdicts=self._copies_verdicts)
        check_writable(self.table)
        for key, path in others.items():
            if path == STANDARD_OUTPUT:
                raise InputError(f"{key}=- names no file. Only output= can go to standard output.")
            if path:
                check_writable(path, table=key in tables)
        if self.is_added_to and (self.top or (self.by and not self.needs_cases)):
            raise InputError(
                f"top and by rank the whole input, and {'follow=true' if self.follow else 'state'} adds rows as they "
                "come.\nFor a ranking that is kept up to date, give report= or episodes=."
            )
        if self.state and any(map(is_stream, inputs)):
            raise InputError("state keeps the place in files, and a pipe cannot be read again. Follow a file.")

    def check_for(self, detector: "Detector", wait: str | None) -> None:
        from ocad.detector.scoring_pass import check_firsts

        grain = detector.stage.grain
        if self.firsts:
            check_firsts(detector)
        if self.explain > len(detector.encoder.columns):
            raise InputError(f"explain={self.explain}: the detector has only {len(detector.encoder.columns)} columns.")
        if wait and not grain.length:
            raise InputError("wait needs a detector that was trained with data.window.")
        if self.episodes and not grain.is_timed:
            raise InputError("episodes needs a detector that was trained with data.window or data.time.")
        if self.is_added_to and grain.is_summary and not grain.length:
            raise InputError(
                "This detector gives a row for each entity when the input ends. To follow, it needs data.window."
            )

    def rows_of(self, scored: "Scored", is_live: bool = True) -> "pa.RecordBatch":
        """Only the windows of live input can be late."""
        from ocad.scoring.output import output, with_lateness

        is_located = bool(self.top or self.by or self.needs_cases or self.is_added_to or self.alerts_only)
        if is_live and scored.grain.length:
            scored = with_lateness(scored)
        return output(scored.alerts() if self.alerts_only else scored, self.explain, is_located)

    def write(self, scoring: "ScoringPass", source: Source, wait: int | None, threads: int) -> None:
        """All of them, from input that ends."""
        from ocad.triage.casebook import Casebook
        from ocad.triage.ranking import listed

        casebook = Casebook() if self.needs_cases else None
        is_awaited = is_stream(self.table) and not (self.top or self.by or casebook)
        stream = scoring.scored(scoring.read(source.inputs, wait, is_awaited), threads)
        with table_writer(self.table) as write, ExitStack() as others:
            if self.cells and scoring.cells:
                stream = _writing_cells(stream, scoring.cells, others.enter_context(table_writer(self.cells)))
            for scored in listed(stream, scoring.stage.grain, bool(self.by), self.top, casebook):
                write(self.rows_of(scored, is_live=is_awaited and any(map(is_stream, source.inputs))))
            scoring.require_sound_rows()
        if self.firsts and scoring.firsts:
            with table_writer(self.firsts) as write:
                write(firsts := scoring.firsts.table())
            if len(firsts) < scoring.firsts.listed.count:
                log.warning(
                    "%s has the %s most surprising firsts, which is the limit.", self.firsts, f"{len(firsts):,}"
                )
        self.summing_up(scoring, casebook, source, {})()

    def summing_up(
        self, scoring: "ScoringPass", casebook: "Casebook | None", source: Source, more: Mapping[str, Any]
    ) -> Callable[[], None]:
        """What writes the summary, the episodes and the page, as things stand now. `more` is for the summary."""
        from ocad.scoring.output import output

        summary = {**scoring.summary(), **more} if self.summary else {}
        overview = scoring.overview(more.get("first_lost_files", ())) if self.report else None
        firsts = replace(scoring.firsts.listed) if scoring.firsts else None

        def write() -> None:
            if self.summary:
                write_json(self.summary, summary)
            if casebook and self.episodes and has_verdicts(self.episodes, self._copies_verdicts):
                log.warning("%s has verdicts now, so it is not written again until it is moved.", self.episodes)
            elif casebook and self.episodes:
                with table_writer(self.episodes) as write_table:
                    write_table(output(casebook.cases().episodes, self.explain, is_located=True))
            if casebook and self.report and overview:
                from ocad.triage.page.render import write_page

                write_page(
                    self.report, scoring.trained, casebook, overview, firsts, source, self.by, self.top, self.explain
                )

        return write


def _writing_cells(
    stream: Iterator["Scored"], cells: "DoubtfulCells", write: Callable[["pa.RecordBatch"], object]
) -> Iterator["Scored"]:
    for scored in stream:
        write(cells.among(scored))
        yield scored


def _conclude(scoring: "ScoringPass") -> None:
    overview = scoring.overview()
    say(overview.counts, sys.stderr)
    for remark in overview.remarks:
        log.warning(remark)
    if overview.drifts:
        lines = [
            "Warning: far more rows are flagged than fpr predicts. Either many are anomalies, or normal rows have "
            "drifted.",
            *(f"  {move}." for move in overview.moves[:_NAMED_MOVES]),
            overview.advice,
        ]
        say("\n".join(lines), sys.stderr)


def _watch(
    inputs: Watched,
    outputs: Outputs,
    source: Source,
    load: Callable[[], "ScoringPass"],
    wait: int | None,
    threads: Callable[[], int],
) -> int:
    """With `follow=true` or `state=`. Returns how many alerts it found. A signal ends following, and is no error."""

    def load_scorer() -> "StepScorer":
        return StepScorer(load(), wait, shared_threads(), outputs.needs_cases)

    def sum_up(running: "Watch") -> Callable[[], None]:
        losses = {"lost_files": running.feed.losses.count, "first_lost_files": running.feed.losses.named}
        return outputs.summing_up(running.scorer.scoring, running.scorer.cases_so_far(), source, losses)

    signals, shared_threads = Signals(), cache(threads)
    try:
        with signals.handled():
            from ocad.watch.loop import Duties, Watch
            from ocad.watch.scorer import StepScorer

            files = outputs.table, outputs.firsts, outputs.cells, outputs.state
            duties = Duties(inputs, *files, load_scorer, outputs.rows_of, sum_up, _end)
            running = Watch(duties, signals)
            running.run()
    except Interrupted as stop:
        raise SystemExit(stop.code) from None
    if running.feed.has_ended:
        running.scorer.scoring.require_sound_rows()
    return running.new_alerts


def _end(running: "Watch") -> None:
    _conclude(running.scorer.scoring)
    for remark in running.feed.unfinished():
        log.warning(remark)
    if lost := running.feed.losses.count:
        log.warning("%d file(s) went before they were known to be read to their end.", lost)


score = keyword_command(run)
