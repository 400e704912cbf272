"""ocad's models as a scikit-learn outlier detector."""

import logging
from collections.abc import Mapping
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, OutlierMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from ocad.data.base.labelled import Labelled
from ocad.data.base.splits import FEWEST_ROWS
from ocad.data.table import UserTable
from ocad.data.table.stages import staged
from ocad.encoding import Encoder
from ocad.errors import InputError, listing
from ocad.features.stage import Stage
from ocad.models.catalogue import MODELS
from ocad.scoring.calibration import DEFAULT_FPR, Calibration
from ocad.settings import choose
from ocad.tables import Role, Rows
from ocad.tables.memory import from_memory, has_names
from ocad.training import Loop, fit

log = logging.getLogger(__name__)


class _WithKnown(UserTable):
    """The anomalies that `fit` is given, beside any that `data_params` names."""

    def __init__(self, known: Any, **settings: Any) -> None:
        super().__init__(**settings)
        self._known = known

    def read_known(self, encoder: Encoder, stage: Stage) -> list[Rows]:
        known = super().read_known(encoder, stage)
        if self._known is not None:
            rows = self.table_of(self._known, "anomalies").rows()
            known.append(staged(Labelled(rows), stage).rows)
        return known


class AnomalyClassifier(OutlierMixin, BaseEstimator):
    """Fits on normal rows: a pandas, polars or Arrow table, which may hold text and gaps, or a matrix of numbers.

    The signs are scikit-learn's, and the opposite of the rest of ocad: `predict` gives -1 for an anomaly, and a
    lower `score_samples` is more anomalous.

    Args:
        model: Any name that `model=` takes.
        fpr: The share of new normal rows that may be flagged.
        model_params: The `model.*` keys.
        data_params: The `data.*` keys, such as `drop` and `categorical`.
        trainer_params: The `trainer.*` keys.

    Attributes:
        detector_: The `ocad.Detector`, which can be saved for `ocad-score`.
        offset_: `decision_function` is `score_samples` minus this.
    """

    def __init__(
        self,
        model: str = "graded",
        *,
        fpr: float = DEFAULT_FPR,
        model_params: Mapping[str, Any] | None = None,
        data_params: Mapping[str, Any] | None = None,
        trainer_params: Mapping[str, Any] | None = None,
        random_state: Any = 0,
    ) -> None:
        self.model = model
        self.fpr = fpr
        self.model_params = model_params
        self.data_params = data_params
        self.trainer_params = trainer_params
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def fit(self, X: Any, y: Any = None, anomalies: Any = None) -> Self:  # noqa: N803
        """`anomalies` are known ones, with the columns of `X`. `y` is ignored."""
        Calibration(np.zeros(1), self.fpr)  # refuses an impossible rate before the work
        model = choose("model", self.model, MODELS)(**self.model_params or {})
        loop = Loop(**self.trainer_params or {})
        loop.take_one_device()
        if loop.is_distributed:
            raise InputError("AnomalyClassifier trains on one device. For several, use ocad-train.")
        rows = self._checked(X, reset=True)
        known = None if anomalies is None or not len(anomalies) else self._checked(anomalies, reset=False)
        seed = self.random_state
        seed = int(seed if isinstance(seed, Integral) else check_random_state(seed).randint(2**31))
        settings: dict[str, Any] = {"seed": seed, "holdout": 0.0, **(self.data_params or {})}
        self.detector_ = fit(model, _WithKnown(known, **settings | {"train": rows}), loop, fpr=self.fpr).detector
        grain, roles = self.detector_.stage.grain, self.detector_.encoder.roles
        left_out = [f"{name} ({role})" for name, role in roles.items() if role.is_carried and role is not Role.TEXT]
        if left_out and not grain.is_summary and not grain.is_timed:
            log.warning("Left out %s. In data_params, numeric or categorical keeps a column.", listing(left_out))
        self.offset_ = -self.detector_.threshold
        return self

    def score_samples(self, X: Any) -> np.ndarray:  # noqa: N803
        check_is_fitted(self)
        return -self.detector_.score(self._checked(X, reset=False))

    def decision_function(self, X: Any) -> np.ndarray:  # noqa: N803
        """Negative for an anomaly."""
        return self.score_samples(X) - self.offset_

    def predict(self, X: Any) -> np.ndarray:  # noqa: N803
        """Rows with a time are held to a threshold that runs along, and that starts at `offset_`."""
        check_is_fitted(self)
        return np.where(self.detector_.predict(self._checked(X, reset=False)), -1, 1)

    def _checked(self, rows: Any, reset: bool) -> Any:
        if has_names(rows):
            rows = rows if hasattr(rows, "iloc") else from_memory(rows, "X").batch.to_pandas()
            return validate_data(self, rows, reset=reset, skip_check_array=True)
        fewest = FEWEST_ROWS if reset else 1
        return validate_data(self, rows, reset=reset, ensure_all_finite=False, ensure_min_samples=fewest)
