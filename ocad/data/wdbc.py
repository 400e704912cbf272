"""The Wisconsin diagnostic breast cancer table of Wolberg, Street and Mangasarian, which ships in scikit-learn."""

from functools import cached_property

import numpy as np
from sklearn.datasets import load_breast_cancer

from ocad.data.base import DataModule
from ocad.data.labelled import NORMAL, Labelled
from ocad.data.splits import hold_out


class Wdbc(DataModule):
    """Benign is normal. A quarter of the benign rows, chosen by the seed, and all malignant ones test."""

    @cached_property
    def _all(self) -> tuple[Labelled, np.ndarray]:
        rows, benign = load_breast_cancer(return_X_y=True, as_frame=True)
        benign_rows = np.flatnonzero(benign)
        trains = np.zeros(len(rows), bool)
        trains[benign_rows[hold_out(len(benign_rows), 0.25, "random", self.test_seed)[0]]] = True
        return Labelled.of(rows, np.where(benign, NORMAL, "malignant")), trains

    def read_train(self) -> Labelled:
        labelled, trains = self._all
        return labelled[trains]

    def read_test(self) -> Labelled:
        labelled, trains = self._all
        return labelled[~trains]
