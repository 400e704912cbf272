"""The Wisconsin diagnostic breast cancer table of Wolberg, Street and Mangasarian, which ships in scikit-learn."""

import numpy as np

from ocad.data.base.labelled import NORMAL, Labelled
from ocad.data.base.module import DataModule
from ocad.data.base.splits import hold_out


class Wdbc(DataModule):
    """Benign is normal. A quarter of the benign rows, chosen by the seed, and all malignant ones test."""

    def read_train(self) -> Labelled:
        return self._read(trains=True)

    def read_test(self) -> Labelled:
        return self._read(trains=False)

    def _read(self, trains: bool) -> Labelled:
        from sklearn.datasets import load_breast_cancer  # a second that other data sets need not pay

        rows, benign = load_breast_cancer(return_X_y=True, as_frame=True)
        kept, _ = hold_out(benign.sum(), 0.25, "random", self.test_seed)
        is_training = rows.index.isin(np.flatnonzero(benign)[kept])
        return Labelled.of(rows, np.where(benign, NORMAL, "malignant"))[is_training == trains]
