"""Scoring a step at a time, with a memory that can be saved, and handed to another detector."""

import hashlib
import json
from dataclasses import replace
from functools import partial

from ocad.detector.scoring_pass import ScoringPass
from ocad.encoding.stored import encoder_to_json
from ocad.errors import InputError
from ocad.features.handover import handed_over
from ocad.features.stored import stage_from_json, stage_to_json
from ocad.features.windows.watermark import clock_at
from ocad.scoring.reasons import reasons
from ocad.scoring.scored import Scored
from ocad.tables import Chunk
from ocad.tables.chunk import Skipped
from ocad.threads import PAUSE, Pause
from ocad.triage.casebook import Casebook
from ocad.triage.firsts import Listed
from ocad.watch.state import Snapshot, Step

_COLUMNS = (
    "row",
    "source",
    "line",
    "places",
    "fingerprint",
    "entity",
    "time",
    "score",
    "p_value",
    "surprise",
    "anomaly",
)
_IF_PRESENT = {"turn": "turn", "novelty": "incident", "silenced": "silenced", "urgency": "urgency"}


class StepScorer:
    def __init__(self, scoring: ScoringPass, wait: int | None, threads: int, keeps_cases: bool) -> None:
        self.scoring, self._wait, self._threads = scoring, wait, threads
        self.casebook = Casebook(is_endless=True) if keeps_cases else None
        self.now, self._of_stage = 0, scoring.stage.start(wait)
        self._firsts: Listed | None = None  # of an earlier run, if this one lists none
        self._detector = _digest(scoring)
        if scoring.firsts:
            scoring.firsts.listed.is_endless = True
        self._stage = json.dumps(stage_to_json(scoring.trained.stage))

    def __call__(self, step: Step, is_last: bool = False) -> list[Scored]:
        scoring, stage, self.now = self.scoring, self.scoring.stage, step.now
        records: list[Chunk | Pause] = [replace(chunk, skipped=scoring.options.skipped) for chunk in step.records]
        with clock_at(step.now):
            rows = stage.fed(self._of_stage, scoring.marked(stage, [*records, PAUSE] if step.is_pause else records))
            scored = list(scoring.scored_stretch(rows, self._threads))
            if is_last:
                scored += scoring.scored(stage.flush(self._of_stage), self._threads)
        scoring.arrivals = stage.arrivals(self._of_stage)
        if self.casebook:
            for each in filter(len, scored):
                self.casebook.add(each)
        return scored

    def try_on(self, records: list[Chunk]) -> None:
        """It raises if the detector could not read such records, and remembers nothing of them."""
        trained = self.scoring.trained
        rows = trained.stage(replace(chunk, skipped=Skipped()) for chunk in records if len(chunk))
        list(trained.encoder.pieces(rows, {}))

    def cases_so_far(self) -> Casebook | None:
        """A copy, which another thread may read."""
        if not self.casebook:
            return None
        explain = partial(reasons, self.scoring.trained)
        copy = self.casebook.explained_by(explain) if self.casebook.rows else Casebook()
        if not copy.rows:
            copy.add(self.scoring.nothing())
        return copy

    def snapshot(self) -> Snapshot:
        scoring = self.scoring
        of_scoring = scoring.progress, scoring.tally.counts, scoring.silenced_records
        firsts = scoring.firsts.listed if scoring.firsts else self._firsts
        return Snapshot(self._detector, self._stage, self._of_stage, *of_scoring, self.casebook, self.now, firsts)

    def go_on_from(self, snapshot: Snapshot) -> None:
        """Scores of two detectors cannot be compared, so another one starts anew with all that was learnt from them."""
        scoring, stage = self.scoring, self.scoring.trained.stage
        earlier = stage if snapshot.stage == self._stage else stage_from_json(json.loads(snapshot.stage))
        if earlier.grain != stage.grain:
            raise InputError(
                "This detector has another entity, window or time than the one that the watch began with.\n"
                "Start a new watch for it, with a state and an output of its own."
            )
        progress, counts, is_same = snapshot.progress, snapshot.counts, snapshot.detector == self._detector
        if not is_same:
            progress = replace(progress, latest={})
            counts = replace(counts, sample=scoring.tally.counts.sample)
        elif self.casebook and snapshot.casebook:
            self.casebook = snapshot.casebook
        if scoring.firsts and snapshot.firsts:
            scoring.firsts.listed = snapshot.firsts
        self._firsts = snapshot.firsts
        self._of_stage = handed_over(snapshot.of_stage, earlier, stage, self._wait)
        self.now, scoring.tally.counts = snapshot.now, counts
        scoring.go_on_from(progress, snapshot.silenced_records)
        scoring.arrivals = stage.arrivals(self._of_stage)


def _digest(scoring: ScoringPass) -> str:
    """Of all that decides what a scored row is like. States hold it, so its spelling is fixed."""
    trained, nothing = scoring.trained, scoring.nothing()
    columns = [*_COLUMNS, *(name for name, column in _IF_PRESENT.items() if column in nothing)]
    encoder = encoder_to_json(trained.encoder)
    for column in encoder["columns"]:
        del column["stand_in"]  # the calibration's scores tell of it
    encoder |= {"roles": list(encoder["roles"].items()), "remembered": trained.encoder.remembered.keys}
    settings = json.dumps([encoder, trained.calibration.fpr, list(scoring.by), columns])
    return hashlib.sha256(settings.encode() + trained.calibration.scores.tobytes()).hexdigest()
