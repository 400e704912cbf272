"""`ocad-score` with `follow=true` or `state=`."""

import logging
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING

from ocad.cli.outputs import Outputs, conclude
from ocad.errors import Interrupted
from ocad.triage.page.command import Source
from ocad.watch.inputs import Watched
from ocad.watch.signals import Signals

if TYPE_CHECKING:
    from ocad.detector.screening import Screening
    from ocad.watch.loop import Watch

log = logging.getLogger(__name__)


def watch(
    inputs: Watched,
    outputs: Outputs,
    source: Source,
    load: Callable[[], "Screening"],
    wait: int | None,
    threads: Callable[[], int],
) -> int:
    """It returns how many alerts this run has found. A signal is how following ends, and so no error."""

    def load_scorer() -> "StepScorer":
        return StepScorer(load(), wait, shared_threads(), outputs.needs_cases)

    def sum_up(running: "Watch") -> Callable[[], None]:
        losses = {"lost_files": running.feed.losses.count, "first_lost_files": running.feed.losses.named}
        return outputs.summing_up(running.scorer.screening, running.scorer.cases_so_far(), source, losses)

    signals, shared_threads = Signals(), cache(threads)
    try:
        with signals.handled():
            from ocad.watch.loop import Duties, Watch
            from ocad.watch.scorer import StepScorer

            duties = Duties(inputs, outputs.table, outputs.state, load_scorer, outputs.rows_of, sum_up, _end)
            running = Watch(duties, signals)
            running.run()
    except Interrupted as stop:
        raise SystemExit(stop.code) from None
    if running.feed.has_ended:
        running.scorer.screening.require_sound_rows()
    return running.new_alerts


def _end(running: "Watch") -> None:
    conclude(running.scorer.screening)
    for remark in running.feed.unfinished():
        log.warning(remark)
    if lost := running.feed.losses.count:
        log.warning("%d file(s) went before they were known to be read to their end.", lost)
