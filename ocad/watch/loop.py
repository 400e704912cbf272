"""The loop of a watch: read, score, save, write."""

import logging
import os
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from ocad.access import note_read
from ocad.errors import InputError, Interrupted
from ocad.quiet import without_notes
from ocad.scoring.scored import Scored
from ocad.tables.writer import is_stream
from ocad.watch.claims import claiming
from ocad.watch.feed import Feed
from ocad.watch.inputs import Watched
from ocad.watch.output import Appender, Pending
from ocad.watch.rotation import UnreadableError
from ocad.watch.scorer import StepScorer
from ocad.watch.signals import Signals
from ocad.watch.state import StateFile, Step

_POLL_SECONDS = 0.2
_MOST_STEPS_BEHIND = 16  # after which windows close although there is more to read
_WORK_FOR_A_SAVE = 40  # in a backlog, times as long as the last one took
_MOST_ODD_AT_THE_START = 20  # lines. More, and no sound one, are the wrong log
_REFRESH_SECONDS = 2.0
_RESTING = 10  # times as long as the last refresh took
_TURN_SECONDS = 0.00002
_OF_ROWS, _OF_FIRSTS, _OF_CELLS = "pending", "pending firsts", "pending cells"
"""The outputs, by the state's entries for the lines that are about to be added to them."""

Writing = Callable[[], None]

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Duties:
    """What the command asks of a watch."""

    inputs: Watched
    output: Path
    firsts: Path | None
    cells: Path | None
    state: Path | None
    load: Callable[[], StepScorer]
    """Reads the detector and the allow list."""
    as_output: Callable[[Scored], pa.RecordBatch]
    sum_up: Callable[["Watch"], Writing]
    conclude: Callable[["Watch"], None]


class Watch:
    def __init__(self, duties: Duties, signals: Signals) -> None:
        self._duties, self._signals, self.scorer = duties, signals, duties.load()
        paths = {_OF_ROWS: duties.output, _OF_FIRSTS: duties.firsts, _OF_CELLS: duties.cells}
        self._outputs = {name: Appender(path, is_durable=bool(duties.state)) for name, path in paths.items() if path}
        self._refresher = Refresher(lambda: duties.sum_up(self))
        self._state: StateFile | None = None
        self._place: dict[str, Any] = {}
        self._unwritten: dict[str, list[pa.RecordBatch]] = {name: [] for name in paths}
        self._has_unsaved_steps = self._has_been_away = False
        self.new_alerts = self._steps_behind = self._next_save = 0

    def run(self) -> None:
        with ExitStack() as stack:
            with self._signals.deferred():
                for path in (self._duties.state, self._duties.output, self._duties.firsts, self._duties.cells):
                    if path and not is_stream(path):
                        stack.enter_context(claiming(path, self._duties.state))
                self._state = StateFile(self._duties.state) if self._duties.state else None
                self._begin(stack)
            try:
                self._loop()
            except Interrupted:
                self._end()
                raise
            self._end()

    def _begin(self, stack: ExitStack) -> None:
        saved, scoring = self._state.entries if self._state else {}, self.scorer.scoring
        if self._state and saved:
            self._recall(self._state)
        feed = Feed(self._duties.inputs, scoring.options, saved or None, scoring.trained.reader.match)
        self.feed = stack.enter_context(closing(feed))
        inputs = [path for path in self._duties.inputs.present() if is_stream(path) or os.path.exists(path)]  # noqa: PTH110
        for path in inputs:
            note_read(path)
        for name, output in self._outputs.items():
            if saved.get(name):
                output.finish(Pending(*saved[name]))
            if inputs:  # or else it is not known yet who may read it
                output.create()
        self._place = self.feed.saved()
        self._save_and_write()

    def _recall(self, state: StateFile) -> None:
        """The output of the steps has been written, and their notes have been shown."""
        snapshot, steps = state.recalled()
        self.scorer.go_on_from(snapshot)
        with without_notes():
            for step in steps:
                self.scorer(step)
        self._has_been_away = True

    def _loop(self) -> None:
        """Our clock is the wall clock at the start. It never goes back, and takes no steps that the machine's does."""
        is_followed = self._duties.inputs.is_followed
        offset = max(time.time_ns() // 1000, self.scorer.now + 1) - time.monotonic_ns() // 1000
        while True:
            try:
                records, is_all = self.feed.read()
                is_idle, is_pause = is_all and self.feed.reads_files, self._may_close(is_all)
            except UnreadableError as error:
                if not is_followed:
                    raise
                log.warning("%s The watch waits until it can.", error)
                records, is_all, is_idle, is_pause = [], True, True, False
                self._has_been_away = True
            with self._signals.deferred():
                self._take(Step(records, is_pause, offset + time.monotonic_ns() // 1000), is_all)
                if self._signals.wants_reload():
                    self._reload()
                if self.feed.has_ended or (is_all and not is_followed):
                    return
                if is_followed:
                    self._refresher.if_due()
            if is_idle:
                time.sleep(_POLL_SECONDS)

    def _may_close(self, is_all: bool) -> bool:
        """Whether windows may. After an absence the log's clock has run on, but its records are still to be read."""
        if is_all:
            self._steps_behind, self._has_been_away = 0, False
            return True
        self._steps_behind += 1
        return self._steps_behind % _MOST_STEPS_BEHIND == 0 and self.feed.reads_files and not self._has_been_away

    def _take(self, step: Step, is_all: bool) -> None:
        """In a backlog, few steps are saved and their output waits for that. Reading them again would cost less.

        Only a step that gave rows is, since the records that wait for their windows are fewest then.
        """
        scoring, before = self.scorer.scoring, self.scorer.scoring.arrivals
        scored, place = self.scorer(step, is_last=self.feed.has_ended), self.feed.saved()
        if scoring.options.skipped and scoring.options.skipped.count >= _MOST_ODD_AT_THE_START:
            scoring.require_sound_rows()
        self.new_alerts += sum(int(each["anomaly"].sum()) for each in scored)
        has_changed = place != self._place or scoring.arrivals != before
        if not (scored or step.records or has_changed or self._has_unsaved_steps):
            return
        self._unwritten[_OF_ROWS] += map(self._duties.as_output, scored)
        self._unwritten[_OF_FIRSTS] += (each.firsts for each in scored if each.firsts is not None)
        if scoring.cells:
            self._unwritten[_OF_CELLS] += map(scoring.cells.among, scored)
        self._place, self._refresher.is_stale = place, True
        if is_all or (scored and time.monotonic_ns() >= self._next_save):
            self._save_and_write(None if self._has_unsaved_steps else step)
        else:
            self._has_unsaved_steps = True

    def _save_and_write(self, step: Step | None = None) -> None:
        """Without a step, it takes a snapshot."""
        prepared = {name: output.prepare(self._unwritten[name]) for name, output in self._outputs.items()}
        pending = {name: lines for name, lines in prepared.items() if lines}
        self._unwritten, self._has_unsaved_steps = {name: [] for name in self._unwritten}, False
        if self._state:
            start = time.monotonic_ns()
            entries = {name: lines and tuple(lines) for name, lines in prepared.items()}
            self._state.save(self._place | entries, self.scorer.snapshot(), step)
            self._next_save = start + _WORK_FOR_A_SAVE * (time.monotonic_ns() - start)
        for name, lines in pending.items():
            self._outputs[name].write(lines)
        if pending and self._state:
            self._state.note(dict.fromkeys(pending))

    def _reload(self) -> None:
        try:
            successor = self._duties.load()
            with without_notes():
                successor.try_on(self.feed.examples())
            successor.go_on_from(self.scorer.snapshot())
        except InputError as error:
            log.warning("At %s, SIGHUP changed nothing. %s", time.strftime("%X"), error)
            return
        self.scorer = successor
        self._refresher.is_stale = True
        self._save_and_write()
        log.warning("At %s, SIGHUP loaded the detector again.", time.strftime("%X"))

    def _end(self) -> None:
        """The place stays as the last step left it, since the stop may have come in the middle of reading."""
        self._save_and_write()
        self._refresher.at_the_end()
        self._duties.conclude(self)


class Refresher:
    """It writes the files that sum a watch up again and again, in a thread of their own, so that no alert waits.

    `prepare` copies what is to be written, and returns what writes it.
    """

    def __init__(self, prepare: Callable[[], Writing]) -> None:
        self.is_stale = True
        self._prepare, self._due = prepare, 0.0
        self._thread = ThreadPoolExecutor(1)
        self._running: Future[None] | None = None

    def if_due(self) -> None:
        if self._running and self._running.done():
            self._wait()
        if self.is_stale and not self._running and time.monotonic() >= self._due:
            self.is_stale, self._running = False, self._thread.submit(self._timed, self._prepare())

    def at_the_end(self) -> None:
        self._wait()
        self._prepare()()

    def _wait(self) -> None:
        running, self._running = self._running, None
        if running:
            running.result()

    def _timed(self, write: Writing) -> None:
        start = time.monotonic()
        with _short_turns():
            write()
        self._due = time.monotonic() + max(_REFRESH_SECONDS, _RESTING * (time.monotonic() - start))


@contextmanager
def _short_turns() -> Iterator[None]:
    """A step of scoring gives the GIL up in hundreds of calls, and each time waits a turn for it: 5 ms by default."""
    usual = sys.getswitchinterval()
    sys.setswitchinterval(_TURN_SECONDS)
    try:
        yield
    finally:
        sys.setswitchinterval(usual)
