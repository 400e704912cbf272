"""From a user's table and what they said of it to a training set: labels, roles, windows and the rows held out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ocad.data.labelled import Labelled
from ocad.data.labels import idle_labels, possible_labels, read_groups, refuse_hidden_labels
from ocad.data.prepared import TrainingSet
from ocad.data.splits import Split, hold_out
from ocad.data.windowing import WindowKeys, windowed
from ocad.errors import InputError, listing
from ocad.features.packets import PacketFeatures
from ocad.features.stage import Stage
from ocad.features.windows import Windows
from ocad.tables import Role, Rows, Table
from ocad.tables.names import find_columns, match_names
from ocad.tables.roles import find_roles


@dataclass(frozen=True)
class Columns:
    """The keys that say what a column is."""

    label: str | None
    normal: Sequence[str] | None
    group: str | None
    drop: Sequence[str]
    categorical: Sequence[str]
    numeric: Sequence[str]

    @property
    def labels(self) -> list[str]:
        return [name for name in (self.label, self.group) if name]

    def roles(self, table: Table) -> dict[str, Role]:
        """Of the columns that are named."""
        named = {
            "categorical": (Role.CATEGORY, self.categorical),
            "numeric": (Role.NUMBER, self.numeric),
            "drop": (Role.DROPPED, self.drop),
            "group": (Role.GROUP, [self.group] if self.group else []),
            "label": (Role.LABEL, [self.label] if self.label else []),
        }
        given: dict[str, Role] = {}
        for key, (role, names) in named.items():
            for name in find_columns(f"data.{key}", names, table.names, table.source):
                both = {role, given.get(name)}
                if name in given and Role.DROPPED not in both and both != {Role.LABEL, Role.GROUP}:
                    raise InputError(f"Column {name} is named twice: in data.{key}, and as a {given[name]}.")
                given[name] = role
        return given

    def labelled(self, table: Table, must_have_normal: bool) -> Labelled:
        """A table without the label is unlabelled."""
        found = match_names(self.labels, table.names)
        if self.label not in found:
            return Labelled(table.rows())
        group = found.get(self.group) if self.group else None
        return Labelled(
            table.rows(), read_groups(table.rows(), found[self.label], self.normal, group, must_have_normal)
        )


@dataclass(frozen=True)
class Holdout:
    """`share` of the normal rows, half of each seen group, and all other anomalies."""

    share: float
    seen: Sequence[str]
    seed: int

    def mask(self, labelled: Labelled, split: Split) -> np.ndarray:
        is_held, normal = labelled.is_anomaly.copy(), np.flatnonzero(~labelled.is_anomaly)
        _, held = hold_out(len(normal), self.share, split, self.seed)
        is_held[normal[held]] = True
        for group in self.seen:
            members = np.flatnonzero(labelled.is_in([group]))
            if not len(members):
                known = listing(labelled.anomaly_groups) or "none"
                raise InputError(f"data.seen: there is no group {group}. The groups are {known}.")
            kept, _ = hold_out(len(members), 0.5, split, self.seed)
            is_held[members[kept]] = False
        return is_held


def training_set(
    table: Table,
    columns: Columns,
    windows: WindowKeys | None,
    holdout: Holdout | None,
    split: Split,
    stage: Stage | None,
) -> TrainingSet:
    """`stage` is given if it is already settled. The roles are judged on normal rows alone."""
    given, records = columns.roles(table), columns.labelled(table, must_have_normal=True)
    idle = idle_labels(table.rows(), [name for name in table.names if name not in given], columns.label)
    settled = given | dict.fromkeys(idle, Role.DROPPED)
    carried = {name for name, role in table.declared.items() if role.is_carried}
    refuse_hidden_labels(records, [name for name in table.names if name not in {*settled, *carried}])
    rows = records
    if windows:
        normal = records.rows[~records.is_anomaly]
        stage = stage or windows.fit(normal, _roles(normal, settled))
        rows = windowed(records, stage)
    train, held_out = rows, None
    if holdout:
        is_held = holdout.mask(rows, split)
        train, held_out = rows[~is_held], rows[is_held]
    roles = dict(rows.rows.table.declared) if windows else _roles(train.rows[~train.is_anomaly], settled)
    used = [name for name, role in roles.items() if role.is_feature]
    if not used:
        raise InputError(
            f"{table.source} has no column to learn from: {listing(f'{n} is {r}' for n, r in roles.items())}."
            "\nName some in data.numeric or data.categorical, or set data.separator if the columns ran together."
        )
    stage = stage or PacketFeatures.behind(train.rows, roles)
    used = stage.names if isinstance(stage, Windows) else used
    remarks = [f"Left out column {name}, which {reason}." for name, reason in idle.items()]
    remarks += _label_remarks(records, columns, [name for name in used if name in table.names and name not in given])
    return TrainingSet(train, roles, stage, split, held_out, remarks)


def _roles(normal: Rows, settled: Mapping[str, Role]) -> dict[str, Role]:
    names = normal.table.names
    found = find_roles(normal, [name for name in names if name not in settled]) | dict(settled)
    return {name: found[name] for name in names}


def _label_remarks(records: Labelled, columns: Columns, guessed_features: Sequence[str]) -> list[str]:
    remarks, table = [], records.rows.table
    for name in possible_labels(records.rows, guessed_features):
        kind = "numeric" if table.is_numeric(name) else "categorical"
        remarks.append(
            f"Column {name} looks like a label, and is used as a feature. If it is one, pass data.label='{name}' "
            f"or data.drop=['{name}']; if not, data.{kind}=['{name}']."
        )
    if columns.label and columns.normal is None:
        column = match_names([columns.label], table.names)[columns.label]
        value = records.rows[~records.is_anomaly][:1].categories(column)[0]
        remarks.append(f"Rows with {columns.label} = {value} count as normal (data.normal decides).")
    return remarks
