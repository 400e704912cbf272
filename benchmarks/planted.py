"""Real tables in which some test rows have one wrong cell, or two that changed places."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from sklearn.neighbors import NearestNeighbors

from ocad.data import NORMAL, DataModule, Labelled
from ocad.data.base.splits import hold_out
from ocad.data.table import UserTable
from ocad.tables import Role, Table

_SHARE = 0.05
"""Of wrong rows, among the clean ones and those with one kind of error."""
_MOST_ROWS = 10_000
_MANY_VALUES = 20
_RANK_APART = 0.3
_SIMILAR_ROWS = 100
_COMMON = 0.05
_MOST_TRIES = 50

Cells = dict[str, Any]


class Errors:
    """Each method gives wrong cells for a row, or none if its draw would not make an error.

    Wrong numbers go into columns with over 20 values. In a column of few, another value is seldom wrong.
    """

    def __init__(self, rows: pd.DataFrame, generator: np.random.Generator) -> None:
        self.rows, self.generator = rows, generator
        numbers = rows.select_dtypes("number")
        self.numeric = [name for name in numbers if numbers[name].nunique() > _MANY_VALUES]
        self.categorical = [name for name in rows if name not in numbers]
        self.ranks = numbers.rank(pct=True)

    def another_value(self, row: int) -> Cells:
        name, donor = self._any(self.numeric), self._any(range(len(self.rows)))
        is_far = abs(self.ranks[name][donor] - self.ranks[name][row]) >= _RANK_APART
        return {name: self.rows[name][donor]} if is_far else {}

    def factor(self, row: int) -> Cells:
        return self._times(row, self._any([0.5, 3]))

    def decimal_point(self, row: int) -> Cells:
        return self._times(row, self._any([0.1, 10]))

    def swap(self, row: int) -> Cells:
        one, other = self._any(self.numeric), self._any(self.numeric)
        ours, theirs = self.rows[one][row], self.rows[other][row]
        return {one: theirs, other: ours} if abs(ours - theirs) > 0.25 * max(abs(ours), abs(theirs)) else {}

    def category(self, row: int) -> Cells:
        """A common category that none of the 100 rows has that are most similar in the other columns."""
        misfits = self._misfits[row]
        return dict([self._any(misfits)]) if misfits else {}

    @cached_property
    def _misfits(self) -> list[list[tuple[str, str]]]:
        """For each row, the columns and categories that would not fit it."""
        dummies = {name: pd.get_dummies(self.rows[name]) for name in self.categorical}
        common = {name: each.loc[:, each.mean() >= _COMMON] for name, each in dummies.items()}
        misfits: list[list[tuple[str, str]]] = [[] for _ in range(len(self.rows))]
        for name, has in common.items():
            others = np.hstack([self.ranks.fillna(0.5), *(each / 2 for other, each in common.items() if other != name)])
            similar = NearestNeighbors(n_neighbors=_SIMILAR_ROWS, algorithm="brute").fit(others).kneighbors()[1]
            fits = has.to_numpy(bool) | has.to_numpy(bool)[similar].any(axis=1)
            for row, position in np.argwhere(~fits):
                misfits[row].append((name, has.columns[position]))
        return misfits

    def _times(self, row: int, factor: float) -> Cells:
        name = self._any(self.numeric)
        value = self.rows[name][row]
        return {name: value * factor} if abs(value) > 0 else {}

    def _any(self, options: Sequence[Any]) -> Any:
        return options[int(self.generator.integers(len(options)))]


KINDS: dict[str, Callable[[Errors, int], Cells]] = {
    "another_value": Errors.another_value,
    "factor": Errors.factor,
    "category": Errors.category,
    "decimal_point": Errors.decimal_point,
    "swap": Errors.swap,
}


class Planted(DataModule):
    """A random half of at most 10,000 normal rows trains. The other half tests, beside copies of it with errors.

    Each kind of error is a group of anomalies. One that the table has no room for is left out.
    """

    def __init__(self, table: Mapping[str, Any], kinds: Sequence[str], **shared: Any) -> None:
        super().__init__(**shared)
        self.source, self.kinds = UserTable(**table, holdout=0.0), kinds

    @cached_property
    def _halves(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        source, columns = self.source, {}
        rows = source.train.rows[~source.train.is_anomaly].spread(_MOST_ROWS).whole()
        for name, role in source.training_set.roles.items():
            if role is Role.NUMBER:
                columns[name] = pd.Series(rows.numbers(name)).replace([np.inf, -np.inf], np.nan)
            elif role.is_feature:
                columns[name] = rows.text(name).to_pandas()
        frame = pd.DataFrame(columns)
        train, test = hold_out(len(frame), 0.5, "random", self.test_seed)
        return frame.iloc[train], frame.iloc[test].reset_index(drop=True)

    @cached_property
    def errors(self) -> list[tuple[str, int, Cells]]:
        """The kind of each, the clean row that it was made of, and its wrong cells."""
        clean, errors = self._halves[1], []
        wanted = round(len(clean) * _SHARE / (1 - _SHARE))
        for kind in self.kinds:
            generator = np.random.default_rng([self.test_seed, list(KINDS).index(kind)])
            source, found = Errors(clean, generator), {}
            for row in generator.integers(len(clean), size=_MOST_TRIES * wanted).tolist():
                if cells := KINDS[kind](source, row):
                    found[row] = cells
                if len(found) == wanted:
                    errors += [(kind, row, cells) for row, cells in found.items()]
                    break
        return errors

    def spoilt(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The test half with errors of all kinds in 5% of its own rows, and which of its cells are wrong."""
        clean = self._halves[1]
        rows, is_wrong = clean.copy(), pd.DataFrame(False, clean.index, clean.columns)
        order = np.random.default_rng(self.test_seed).permutation(len(self.errors))
        by_row = {row: cells for _, row, cells in (self.errors[at] for at in order)}
        for row, cells in list(by_row.items())[: round(_SHARE * len(clean))]:
            for name, value in cells.items():
                rows.loc[row, name], is_wrong.loc[row, name] = value, True
        return rows, is_wrong

    def roles(self, table: Table) -> dict[str, Role]:
        return {name: self.source.training_set.roles[name] for name in table.names}

    def read_train(self) -> Labelled:
        return Labelled.of(self._halves[0])

    def read_test(self) -> Labelled:
        clean = self._halves[1]
        wrong = pd.DataFrame([clean.iloc[row].to_dict() | cells for _, row, cells in self.errors])
        groups = [NORMAL] * len(clean) + [kind for kind, _, _ in self.errors]
        return Labelled.of(pd.concat([clean, wrong], ignore_index=True), groups)
