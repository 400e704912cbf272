"""From a user's table and what they said of it to a training set: labels, roles, windows and the rows held out."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ocad.data.base.labelled import Labelled
from ocad.data.base.prepared import TrainingSet, telling_columns
from ocad.data.base.splits import Parts, Split, hold_out
from ocad.data.table.labels import idle_labels, possible_labels, read_groups, refuse_hidden_labels
from ocad.data.table.stages import TimeKeys, in_order_of_time, staged, with_context, with_sound_times, without_suspects
from ocad.encoding.cells import is_checked_key
from ocad.errors import InputError, listing
from ocad.features.context import clock_of
from ocad.features.packets import PacketFeatures
from ocad.features.pseudonyms import without_secret_entities
from ocad.features.quantities import counters_among, is_in_order, only_rises
from ocad.features.records import Records
from ocad.features.repertoire import Repertoire, followed_columns
from ocad.features.stage import Stage
from ocad.features.windows import Windows
from ocad.tables import Role, Rows, Table
from ocad.tables.chunk import Skipped
from ocad.tables.names import find_columns, match_names
from ocad.tables.options import ReadOptions, Shape
from ocad.tables.roles import SAMPLE_ROWS, find_roles, names_a_process, recur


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
    keys: TimeKeys,
    holdout: Holdout | None,
    split: Split,
    stage: Stage | None,
    options: ReadOptions,
    split_rows: Callable[[Rows, Sequence[str], Split], Parts],
) -> TrainingSet:
    """`stage` is given if it is already settled. The roles are judged on normal rows alone."""
    given, records = columns.roles(table), columns.labelled(table, must_have_normal=True)
    idle = idle_labels(table.rows(), [name for name in table.names if name not in given], columns.label)
    settled = given | dict.fromkeys(idle, Role.DROPPED)
    carried = {name for name, role in table.declared.items() if role.is_carried}
    refuse_hidden_labels(records, [name for name in table.names if name not in {*settled, *carried}])
    remarks = [f"Left out column {name}, which {reason}." for name, reason in idle.items()]
    if keys.is_timed or keys.makes_windows:
        roles = _roles(records.rows[~records.is_anomaly], settled, keys.is_timed)
        tests = holdout.share if holdout and records.groups is not None else 0
        stage, for_training, records = _stage_with_time(records, roles, keys, tests, stage, options.skipped)
        rows, on_suspects = without_suspects(staged(records, for_training), for_training)
        remarks += on_suspects
        is_held = _held(rows, holdout, split)
    else:
        is_held = _held(records, holdout, split)
        normal = records.rows[~is_held & ~records.is_anomaly]
        roles = _roles(normal, settled, is_timed=False)
        if not stage:
            stage = _knowing(_stage_without_time(normal, roles, split, split_rows, options), records, roles)
        rows = staged(records, stage)
    inner = stage.without_context()
    used = inner.names if isinstance(inner, Windows) else [name for name, role in roles.items() if role.is_feature]
    remarks += _label_remarks(records, columns, [name for name in used if name not in given])
    left_out = [
        name for name, role in roles.items() if role is Role.IDENTIFIER and name not in (*used, *stage.grain.entity)
    ]
    keys_checked = [name for name, role in roles.items() if options.keeps_strays and is_checked_key(name, role)]
    remarks += _identifier_remarks(
        records.rows[~records.is_anomaly], [name for name in left_out if name not in keys_checked]
    )
    if counters := [name for name, role in roles.items() if role is Role.COUNTER]:
        remarks.append(
            f"Left out {listing(counters, most=4)}, whose values keep moving on, as a clock's or a total's do. With "
            "data.time their steps are judged, and data.numeric keeps their level."
        )
    if not keys.is_timed:
        remarks += _order_remarks(
            records.rows[~records.is_anomaly], [name for name in used if name not in given], roles
        )
    record_roles, roles = roles, _roles_after(stage, roles, rows.rows.table)
    if not keys_checked and not any(role.is_feature for role in roles.values()):
        raise InputError(
            f"{table.source} has no column to learn from: {listing(f'{n} is {r}' for n, r in roles.items())}."
            "\nName some in data.numeric or data.categorical, or set data.separator if the columns ran together."
            "\nIf it is a log and no table, describe its lines with data.pattern."
        )
    held_out = rows[is_held] if holdout else None
    return TrainingSet(rows[~is_held], roles, stage, split, held_out, remarks, _shape(table), record_roles)


def _shape(table: Table) -> Shape:
    sample, gaps = table.rows().spread(SAMPLE_ROWS), np.zeros(len(table.names))
    for chunk in sample.chunks():
        gaps += [column.is_null(nan_is_null=True).true_count for column in chunk.batch.columns]
    optional = {name: 1 - count / len(sample) for name, count in zip(table.names, gaps.tolist(), strict=True) if count}
    return Shape(optional, dict(table.vectors), gap_words=dict(table.gap_words))


def _held(rows: Labelled, holdout: Holdout | None, split: Split) -> np.ndarray:
    return holdout.mask(rows, split) if holdout else np.zeros(len(rows), bool)


def _stage_with_time(
    records: Labelled,
    roles: Mapping[str, Role],
    keys: TimeKeys,
    test_share: float,
    settled: Stage | None,
    skipped: Skipped | None,
) -> tuple[Stage, Stage, Labelled]:
    """The stage for new rows, that for these, and the records in the order in which it must get them."""
    if settled:
        inner, records = settled.without_context(), with_sound_times(records, clock_of(settled), skipped)
    else:
        clock = keys.clock(records.rows[~records.is_anomaly], roles) if keys.is_timed else None
        records = with_sound_times(records, clock, skipped)
        inner = keys.fit(records.rows[~records.is_anomaly], roles, clock)
    if isinstance(inner, Records):
        records = in_order_of_time(records, inner)
    if not inner.grain.is_timed or (settled and not settled.adapts):
        return settled or inner, settled or inner, records
    assert isinstance(inner, Records | Windows)
    stage, for_training = with_context(records, inner, test_share, settled)
    return settled or without_secret_entities(stage), for_training, records


def _stage_without_time(
    normal: Rows,
    roles: Mapping[str, Role],
    split: Split,
    split_rows: Callable[[Rows, Sequence[str], Split], Parts],
    options: ReadOptions,
) -> PacketFeatures | Records:
    """How rare a text is counts only the rows that fit. One that calibrates must not vouch for itself."""
    if Role.TEXT not in roles.values() or options.keeps_strays:  # there, a text is checked as it is written
        return PacketFeatures.fit(normal, roles)
    first = Records.fit(normal, roles)
    fitting = split_rows(normal, telling_columns({**roles, **first.roles}, first), split).fit
    return replace(first, texts=Records.fit(fitting, roles).texts)


def _knowing(stage: PacketFeatures | Records, records: Labelled, roles: Mapping[str, Role]) -> Stage:
    """With the values of all normal records, the held-out ones too. No score depends on those."""
    normal = records.rows[~records.is_anomaly]
    columns = followed_columns(normal.spread(SAMPLE_ROWS).whole(), roles, (), stage.kinds)
    return replace(stage, repertoire=Repertoire(columns).learnt_from(normal, (), stage.kinds))


def _roles_after(stage: Stage, roles: Mapping[str, Role], rows: Table) -> dict[str, Role]:
    """Of the stage's rows, given those of the records."""
    if stage.grain.is_summary:
        return {**rows.declared, **stage.roles}
    keys = dict.fromkeys(stage.grain.entity, Role.IDENTIFIER)
    if isinstance(records := stage.without_context(), Records) and records.clock:
        keys |= dict.fromkeys(records.clock.columns, Role.TIME)
    return {**roles, **keys, **stage.roles}


def _roles(normal: Rows, settled: Mapping[str, Role], is_timed: bool) -> dict[str, Role]:
    """Where rows have a time, a counter is a number whose steps are judged."""
    names = normal.table.names
    found = find_roles(normal, [name for name in names if name not in settled])
    guessed = [name for name, role in found.items() if role is Role.NUMBER and name not in normal.table.declared]
    found |= settled
    if not is_timed:
        found |= dict.fromkeys(counters_among(normal, guessed, found), Role.COUNTER)
    return {name: found[name] for name in names}


def _identifier_remarks(normal: Rows, names: Sequence[str]) -> list[str]:
    sample = normal.spread(SAMPLE_ROWS)
    varying = [name for name in names if not names_a_process(name) and _recurs(sample.categories(name))]
    if not varying:
        return []
    return [
        f"{listing(varying, most=3)}: left out as naming who or what, though the values recur as a category's do. To "
        f"learn from them, pass data.categorical=[{','.join(map(repr, varying[:3]))}]."
    ]


def _order_remarks(normal: Rows, names: Sequence[str], roles: Mapping[str, Role]) -> list[str]:
    """A total whose last few rows are its busiest cannot be told from a sorted measurement."""
    sample = normal.spread(SAMPLE_ROWS).whole()
    numbers = {name: sample.numbers(name) for name in names if roles.get(name) is Role.NUMBER}
    return [
        f"Column {name} only rises, and is taken for a measurement by which the table is sorted. If it is a running "
        f"total, name the time with data.time, or pass data.drop=['{name}']."
        for name, values in numbers.items()
        if only_rises(np.diff(values)) and is_in_order(values)
    ]


def _recurs(categories: np.ndarray) -> bool:
    distinct, values = np.unique(categories[categories != ""].astype(str), return_inverse=True)
    return 1 < len(distinct) <= min(len(values) / 10, 1000) and recur(values)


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
