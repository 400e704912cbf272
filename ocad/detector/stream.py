"""`DetectorStream`: a detector that keeps the past from one call to the next."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from ocad.detector.scoring_pass import ScoringPass, check_reasons, in_memory
from ocad.errors import InputError
from ocad.scoring.output import as_frame, output
from ocad.scoring.trained import Trained
from ocad.tables import Chunk
from ocad.threads import PAUSE, Pause

if TYPE_CHECKING:
    import pandas as pd


class DetectorStream:
    """`Detector.stream` makes one. One thread at a time may use it, and it can be pickled."""

    def __init__(self, trained: Trained, explain: int, keep: Sequence[str], adapt: bool | None) -> None:
        check_reasons(trained, explain)
        self._scoring, self._explain = ScoringPass(trained, keep=keep, adapt=adapt), explain
        self._of_stage = self._scoring.stage.start()

    def score(self, rows: Any) -> "pd.DataFrame":
        """What `ocad-score` writes for the next records. With windows, it gives those that have closed."""
        stage = self._scoring.stage
        needed, chunks = in_memory(self._scoring.trained, rows)
        if stage.features and not needed.features:
            raise InputError("A stream takes records, and these rows are features that were extracted from some.")
        return self._frame(stage.fed(self._of_stage, [*chunks, PAUSE]))

    def flush(self) -> "pd.DataFrame":
        """The rows that are left when the records end, such as the windows that are still open."""
        return self._frame(self._scoring.stage.flush(self._of_stage))

    def _frame(self, rows: Iterable[Chunk | Pause]) -> "pd.DataFrame":
        found = list(self._scoring.scored_stretch(rows, threads=0)) or [self._scoring.nothing()]
        return as_frame(output(scored, self._explain, is_located=False) for scored in found)
