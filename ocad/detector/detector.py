"""`Detector`: raw rows in; scores, p-values, alerts and reasons out."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from numbers import Integral, Real
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pyarrow as pa
import torch

from ocad.access import Limit, note, noted
from ocad.detector import storage
from ocad.detector.scoring_pass import ScoringPass, check_firsts, check_reasons, in_memory
from ocad.detector.stream import DetectorStream
from ocad.encoding import Encoder
from ocad.encoding.stored import encoder_from_json, encoder_to_json
from ocad.errors import InputError, quoted
from ocad.features.stage import Stage
from ocad.features.stored import stage_from_json, stage_to_json
from ocad.gpus import load_linear_algebra
from ocad.networks import Network
from ocad.scoring.attribution import REFERENCE_ROWS
from ocad.scoring.calibration import Calibration
from ocad.scoring.output import as_frame, output
from ocad.scoring.scored import Scored
from ocad.scoring.scorer import Scorer
from ocad.scoring.trained import Trained
from ocad.tables import Chunk, Rows, find_files
from ocad.tables.options import read_options
from ocad.threads import Pause
from ocad.triage.cells import MORE_LIKELY_WRONG, CellKeys
from ocad.triage.ranking import listed

if TYPE_CHECKING:
    import pandas as pd

Files = str | Path | Sequence[str | Path]

_EARLIER_ROWS = 8192

log = logging.getLogger(__name__)


class UnknownNetworkError(InputError):
    """A detector file names a network whose module has not been imported."""


@dataclass(frozen=True)
class Origin:
    """How a detector was trained, so that its test rows can be found again."""

    data: str = ""
    settings: Mapping[str, Any] = field(default_factory=dict)
    seed: int = 0
    test_rows: str | None = None
    epochs: int | None = None
    fit_seconds: float | None = None
    dev_aupr: float | None = None
    model: str = ""
    """The name of its class."""
    seen: Sequence[str] = ()
    """The groups of which it was shown anomalies."""
    logged: Mapping[str, float] = field(default_factory=dict)
    """What a user's own code logged in the epoch that was kept."""


@dataclass(frozen=True, eq=False, repr=False)
class Detector(Trained):
    """A trained and calibrated detector. A higher score is more anomalous.

    `rows` is a dict, a list of dicts, or a pandas, polars or Arrow table, with columns that are matched by name. It
    may also be a matrix in the training table's order. Any thread may use a detector, and it can be pickled.
    """

    origin: Origin = Origin()
    limits: frozenset[Limit] = field(default_factory=noted)
    """On who may read it. It keeps those of the files that it was made from, since another process may save it."""

    @classmethod
    def build(cls, stage: Stage, encoder: Encoder, scorer: Scorer, calibration: Rows, fitted: Rows, fpr: float) -> Self:
        """Calibrate a trained network, and keep some of its fitting rows that it finds normal."""
        scorer.network.cpu().eval()
        blank = cls(stage, encoder, scorer, Calibration(np.zeros(1), fpr), np.empty((len(encoder.columns), 0)))
        detector = blank.with_threshold_from(calibration.chunks())
        if stage.grain.is_timed and not scorer.network.is_impartial:
            _, earlier = zip(*encoder.values(fitted.spread(_EARLIER_ROWS).chunks()), strict=True)
            calibrated = detector.calibration.at_least(np.concatenate(list(map(detector.score_values, earlier))))
            detector = replace(detector, scorer=detector.scorer.raised_to(calibrated.scores), calibration=calibrated)
        if not scorer.network.is_differentiable:
            return detector
        values = encoder.read(fitted.spread(REFERENCE_ROWS).whole())
        scores = detector.score_values(values)
        # A lower cut can take a whole kind of row, and its alerts would be blamed on being of that kind.
        return replace(detector, references=values[:, scores <= max(detector.threshold, np.quantile(scores, 0.9))])

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        """From a detector file or its run folder. Loading runs no code from the file."""
        description, tensors = storage.read(Path(path))
        kind = description["network"]["kind"]
        if kind not in Network.kinds:
            raise UnknownNetworkError(
                f"{path} needs the network {quoted(kind)}, which this ocad does not have.\n"
                "If it is your own, give a command its --config-dir, or import its module in Python. Else upgrade ocad."
            )
        network = Network.rebuild(kind, description["network"]["settings"])
        scores, references = tensors.pop("calibration").numpy(), tensors.pop("references").numpy()
        network.load_state_dict({name.removeprefix("network."): tensor for name, tensor in tensors.items()})
        return cls(
            stage_from_json(description["stage"]),
            encoder_from_json(description["encoder"]),
            Scorer(network.eval(), *(description[key] for key in ("guard", "ceiling", "floor", "low_floor"))),
            Calibration(scores, description["fpr"], description["is_held_out"]),
            references,
            Origin(**description["origin"]),
        )

    def save(self, path: str | PathLike[str]) -> None:
        network = self.scorer.network
        if not network.can_be_saved:
            raise InputError("A shallow baseline, or a network without a kind, cannot be saved as a detector file.")
        description = {
            "encoder": encoder_to_json(self.encoder),
            "network": {"kind": network.kind, "settings": network.settings},
            "guard": self.scorer.guard,
            "ceiling": self.scorer.ceiling,
            "floor": self.scorer.floor,
            "low_floor": self.scorer.low_floor,
            "fpr": self.calibration.target_fpr,
            "is_held_out": self.calibration.is_held_out,
            "stage": stage_to_json(self.stage),
            "origin": asdict(self.origin),
        }
        tensors = {f"network.{name}": tensor for name, tensor in network.state_dict().items()}
        tensors |= {"calibration": torch.tensor(self.calibration.scores), "references": torch.tensor(self.references)}
        note(self.limits)
        storage.write(Path(path), description, tensors)

    def __repr__(self) -> str:
        return f"Detector({len(self.encoder.columns)} columns, fpr={self.fpr:g}, threshold={self.threshold:g})"

    @property
    def threshold(self) -> float:
        return self.calibration.threshold

    @property
    def fpr(self) -> float:
        return self.calibration.fpr

    def score(self, rows: Any, *, adapt: bool | None = None) -> np.ndarray:
        """`adapt` is as the key of `ocad-score`, here and below."""
        if self.stage.grain.is_timed or adapt:
            return self._column("score", rows, adapt)
        return self.score_pieces(values for _, values in self.encoder.values(self._chunks(rows)))

    def p_values(self, rows: Any, *, adapt: bool | None = None) -> np.ndarray:
        """About the share of normal rows that score at least as high."""
        if self.stage.grain.is_timed or adapt:
            return self._column("p_value", rows, adapt)
        return self.calibration.p_values(self.score(rows))

    def predict(self, rows: Any, *, adapt: bool | None = None) -> np.ndarray:
        """1 for an anomaly and 0 for a normal row."""
        if self.stage.grain.is_timed or adapt:
            return self._column("anomaly", rows, adapt).astype(int)
        return self.calibration.flags(self.score(rows)).astype(int)

    def explain(self, rows: Any, k: int = 3, *, adapt: bool | None = None) -> "pd.DataFrame":
        """What `ocad-score explain=k` writes for these rows. Only flagged ones have reasons."""
        check_reasons(self, k)
        return as_frame(output(scored, k, is_located=False) for scored in self._scored(rows, adapt))

    def stream(self, explain: int = 0, keep: Sequence[str] = (), *, adapt: bool | None = None) -> DetectorStream:
        """For rows that come a few at a time. Each call of the other methods starts without a past."""
        return DetectorStream(self, explain, _names(keep), adapt)

    def score_file(
        self, path: Files, explain: int = 0, keep: Sequence[str] = (), *, adapt: bool | None = None, **reading: Any
    ) -> Iterator["pd.DataFrame"]:
        """What `ocad-score` writes, in batches. `path` and the keywords are as that command's keys."""
        check_reasons(self, explain)
        scoring = ScoringPass(self, read_options(**reading), keep=_names(keep), adapt=adapt)
        stream = scoring.scored(scoring.read(find_files(path)))
        return (as_frame([output(scored, explain, is_located=False)]) for scored in stream)

    def rank(
        self,
        source: Any,
        by: Sequence[str] = (),
        *,
        top: int | None = None,
        explain: int = 0,
        keep: Sequence[str] = (),
        allow: str | Path | None = None,
        adapt: bool | None = None,
        **reading: Any,
    ) -> "pd.DataFrame":
        """What `ocad-score by=` writes: a row for each group that has an alert, the worst first.

        `source` is files or rows, and the keywords are as that command's keys. `by` is by default the windows' entity.
        """
        check_reasons(self, explain)
        grain = self.stage.grain
        if not (by := _names(by) or list(grain.entity)):
            raise InputError("rank needs the columns to group by, as in by=['host'].")
        if top is not None and (not isinstance(top, Integral) or top < 1):
            raise InputError(f"top is {top!r}. Give a whole number, from 1 up.")
        scoring = ScoringPass(self, read_options(**reading), by, _names(keep), Path(allow) if allow else None, adapt)
        (ranked,) = listed(scoring.scored(_rows_of(source, scoring)), grain, is_grouped=True, top=top)
        scoring.require_sound_rows()
        for remark in scoring.remarks():
            log.warning(remark)
        return output(ranked, explain, is_located=True).to_pandas()

    def firsts(
        self, source: Any, keep: Sequence[str] = (), *, allow: str | Path | None = None, **reading: Any
    ) -> "pd.DataFrame":
        """What `ocad-score firsts=` writes. `source` is files or rows, and the keywords are as that command's keys."""
        check_firsts(self)
        rules = Path(allow) if allow else None
        scoring = ScoringPass(self, read_options(**reading), keep=_names(keep), allow=rules, lists_firsts=True)
        for _ in scoring.scored(_rows_of(source, scoring)):
            pass
        scoring.require_sound_rows()
        assert scoring.firsts
        return scoring.firsts.table().to_pandas()

    def cells(
        self,
        rows: Any,
        keep: Sequence[str] = (),
        *,
        min_probability: float = MORE_LIKELY_WRONG,
        allow: str | Path | None = None,
        **reading: Any,
    ) -> "pd.DataFrame":
        """What `ocad-score cells=` writes. `rows` may also be files, and the keywords are as that command's keys."""
        if not isinstance(min_probability, Real) or not 0 <= min_probability < 1:
            raise InputError(f"min_probability is {min_probability!r}. Give a number from 0 to below 1.")
        keys = CellKeys(min_probability, names_source=_are_files(rows) and len(find_files(rows)) > 1)
        rules = Path(allow) if allow else None
        scoring = ScoringPass(self, read_options(**reading), keep=_names(keep), allow=rules, cells=keys)
        assert scoring.cells
        found = list(map(scoring.cells.among, scoring.scored(_rows_of(rows, scoring))))
        scoring.require_sound_rows()
        return pa.Table.from_batches(found).to_pandas()

    def with_fpr(self, fpr: float | None) -> Self:
        """The same detector at another false-alarm rate."""
        return self if fpr is None else replace(self, calibration=replace(self.calibration, target_fpr=fpr))

    def to(self, device: str | torch.device) -> Self:
        """The same detector, scoring on this device."""
        try:
            placed = torch.zeros(1, device=device, dtype=torch.float64)  # which Apple's GPU lacks
        except (RuntimeError, TypeError, AssertionError, ImportError) as error:  # the last two if torch lacks it
            raise InputError(f"device={device} cannot be used: {str(error).splitlines()[0]}") from None
        load_linear_algebra(placed.device)
        if placed.device == self.scorer.device:
            return self
        return replace(self, scorer=replace(self.scorer, network=deepcopy(self.scorer.network).to(device)))

    def calibrate(self, rows: Any) -> Self:
        """A detector with its threshold from these normal rows, which training must not have seen."""
        calibrated = self.with_threshold_from(self._chunks(rows))
        warn_if_alerts(self, calibrated)
        return calibrated

    def _chunks(self, rows: Any) -> Iterable[Chunk]:
        stage, chunks = in_memory(self, rows)
        return stage(chunks)

    def _scored(self, rows: Any, adapt: bool | None) -> Iterator[Scored]:
        scoring, most_turns = ScoringPass(self, adapt=adapt), 0
        for scored in scoring.scored(scoring.staged_in_memory(rows)):
            most_turns = scored["turn"].max(initial=most_turns) if self.stage.grain.is_timed else 0
            yield scored
        if most_turns == 1:
            self._told_of_streams  # noqa: B018 - it is cached, so that a loop hears it once

    @cached_property
    def _told_of_streams(self) -> None:
        log.warning(
            "These rows were judged without a past, as each call starts anew. That misses a stuck sensor or a jump.\n"
            "For rows that come one at a time, make detector.stream() once, and call its score."
        )

    def _column(self, name: str, rows: Any, adapt: bool | None) -> np.ndarray:
        """One value for each record or window, and so none for a record that is overdue."""
        found = [(scored[name], scored.input) for scored in self._scored(rows, adapt)]
        return np.concatenate([each[~chunk.facts.are_missed(len(each))] if chunk else each for each, chunk in found])


def warn_if_alerts(old: Detector, new: Detector) -> None:
    """If the rows that calibrated the new detector are mostly alerts of the old one."""
    flagged = old.calibration.flags(new.calibration.scores).mean()
    if flagged > max(0.5, 2 * old.fpr):
        log.warning(
            "These rows look like alerts, not like a sample of normal rows: the detector flags %.0f%% of them. "
            "With a threshold from them, it will miss anomalies that it finds now.\n"
            "If normal has moved to a new level, train again on them. If they are false "
            "alerts, keep the old detector, and train again with data.feedback.",
            100 * flagged,
        )


def _names(names: Iterable[str] | None) -> list[str]:
    if names is None:
        return []
    return [names] if isinstance(names, str) else list(map(str, names))


def _are_files(source: Any) -> bool:
    return isinstance(source[0] if isinstance(source, list | tuple) and source else source, str | PathLike)


def _rows_of(source: Any, scoring: ScoringPass) -> Iterator[Chunk | Pause]:
    """Of files, or of rows in memory."""
    if _are_files(source):
        return scoring.read(find_files(source), is_awaited=False)
    return scoring.staged_in_memory(source)
