"""A user's own table or capture."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from ocad.data.base import DataModule
from ocad.data.labelled import NORMAL, Labelled
from ocad.data.labels import idle_labels, possible_labels, read_groups, refuse_hidden_labels
from ocad.data.repeats import row_hashes
from ocad.data.splits import Split, hold_out
from ocad.data.wild import tamed
from ocad.encoding import Encoder
from ocad.errors import InputError, listing
from ocad.features.packets import Jitter, PacketFeatures
from ocad.settings import FractionOrZero, PathName, SettingError, checked
from ocad.tables import Chunk, ReadOptions, Role, Rows, Table, find_files, load_table, read_chunks
from ocad.tables.files import Partition
from ocad.tables.names import find_columns, match_names
from ocad.tables.options import DecimalMark, Separator, TextEncoding
from ocad.tables.roles import find_roles

Files = PathName | Sequence[PathName]
_LABELS = {Role.LABEL, Role.GROUP}


class UserTable(DataModule):
    """Normal rows train and labelled anomalies test. Without a label, every row counts as normal.

    Args:
        train: A file, a list or a glob.
        test: Likewise. Without it, `holdout` of the normal rows test, beside the anomalies.
        anomalies: Files of known anomalies to train on. They need no label.
        normal: The label's value or values for normal rows. By default 0, `normal`, `benign` or the like.
        group: The column that names each anomaly's kind.
        categorical: Columns to use as categories, whatever they look like.
        numeric: Columns to use as quantities, whatever they look like.
        jitter: By default `relative` for a capture. Rows extracted earlier show which they have.
    """

    infers_roles = True

    @checked
    def __init__(
        self,
        *,
        train: Files | None = None,
        test: Files | None = None,
        anomalies: Files | None = None,
        label: str | None = None,
        normal: bool | str | Sequence[str] | None = None,
        group: str | None = None,
        drop: Sequence[str] = (),
        categorical: Sequence[str] = (),
        numeric: Sequence[str] = (),
        holdout: FractionOrZero = 0.2,
        separator: Separator | None = None,
        decimal: DecimalMark | None = None,
        header: bool | None = None,
        encoding: TextEncoding | None = None,
        sheet: str | None = None,
        quotes: bool = True,
        jitter: Jitter | None = None,
        **shared: Any,
    ) -> None:
        super().__init__(**shared)
        for key, value in (("normal", normal), ("group", group), ("seen", self.seen or None)):
            if value is not None and label is None:
                raise SettingError(key, " needs data.label, the column that says which rows are normal.")
        self.train_files, self.test_files, self.holdout, self._jitter = train, test, holdout, jitter
        self.label, self.group, self.anomaly_files = label, group, anomalies
        self.normal_labels = [str(normal)] if isinstance(normal, str | bool) else normal
        self.options = ReadOptions(separator, decimal, header, encoding, sheet, quotes, section="data.")
        self.named = {
            "categorical": (Role.CATEGORY, categorical),
            "numeric": (Role.NUMBER, numeric),
            "drop": (Role.DROPPED, drop),
            "group": (Role.GROUP, [group] if group else []),
            "label": (Role.LABEL, [label] if label else []),
        }

    def load(self) -> Table:
        """The whole training table. A subclass may take it from elsewhere than files."""
        if not self.train_files:
            raise InputError("data=table needs a file. Name it with data.train=FILE.")
        paths, stage = find_files(self.train_files), PacketFeatures(self._jitter or "relative")
        return load_table(paths, self.options, text=self.text_columns, numeric=self.named["numeric"][1], stage=stage)

    @property
    def text_columns(self) -> list[str]:
        return [name for role, names in self.named.values() if role is not Role.NUMBER for name in names]

    def default_split(self) -> Split:
        files = find_files(self.train_files) if self.train_files else []
        several = len(files) > 1 and not isinstance(files[0], Partition)  # partitions need not follow time
        return "ordered" if several or self._table.unit == "packet" else "random"

    @cached_property
    def stage(self) -> PacketFeatures:
        if self._jitter or self._table.unit == "packet":
            return PacketFeatures(self._jitter or "relative")
        return super().stage

    def roles(self) -> dict[str, Role]:
        return self._roles

    def read_train(self) -> Labelled:
        return self._labelled if self.test_files else self._labelled[~self._held_out]

    def read_test(self) -> Labelled:
        if not self.test_files:
            return self._labelled[self._held_out]
        table = self._load_like_training(self.test_files)
        if not self.label or self.label not in table.names:
            return Labelled(table.rows())
        group = self.group if self.group in table.names else None
        # Where training has settled which value is normal, all test rows may well be anomalies.
        unsettled = self.normal_labels is None and not (self.train_files and self._trains_with_label)
        return Labelled(table.rows(), read_groups(table.rows(), self.label, self.normal_labels, group, unsettled))

    def read_known(self) -> list[Rows]:
        if not self.anomaly_files:
            return []
        rows = self._load_like_training(self.anomaly_files).rows()
        if not self.label or self.label not in rows.table.names:
            return [rows]
        is_anomaly = read_groups(rows, self.label, self.normal_labels, None, must_occur=False) != NORMAL
        if not is_anomaly.all():
            raise InputError(
                f"data.anomalies: {rows.table.source} has {np.count_nonzero(~is_anomaly):,} row(s) that column "
                f"{self.label} calls normal.\nRemove them, or train on labelled groups with data.seen."
            )
        return [rows]

    def fit_encoder(self) -> Encoder:
        return tamed(super().fit_encoder(), self.normal.fit, self.train.rows[~self.train.is_anomaly])

    def _load_like_training(self, files: Files) -> Table:
        numeric = [column.name for column in self.encoder.columns if column.is_scalar]
        text = [name for name in (*self.encoder.roles, self.label, self.group) if name and name not in numeric]
        units = {column.name: column.notation for column in self.encoder.columns}
        options = replace(self.options, usual_decimal=self.encoder.decimal)
        load = partial(load_table, find_files(files), options, text=text, numeric=numeric, units=units)
        return load(stage=self.stage, prepare=self._as_in_training, variant=repr(list(self.encoder.roles)))

    def _as_in_training(self, chunk: Chunk) -> Chunk:
        """The features under their training names, and the label and group under the names that the user gave."""
        found, asked = self.encoder.match(chunk), [name for name in (self.label, self.group) if name]
        labels = match_names(asked, chunk.names) if chunk.has_header else {}
        labels = {name: found[known] for name, known in match_names(asked, found).items()} | labels
        return replace(chunk.renamed({name: found[name] for name in self.encoder.names} | labels), has_header=True)

    def remarks(self) -> list[str]:
        remarks, labelled = [], self._labelled
        remarks += [f"Left out column {name}, which {reason}." for name, reason in self._idle_labels.items()]
        for name in possible_labels(labelled.rows, [name for name in self.feature_columns if name not in self._given]):
            kind = "numeric" if self._table.is_numeric(name) else "categorical"
            remarks.append(
                f"Column {name} looks like a label, and is used as a feature. If it is one, pass data.label='{name}' "
                f"or data.drop=['{name}']; if not, data.{kind}=['{name}']."
            )
        if self.label and not self._trains_with_label:
            remarks.append(f"{self._table.source} has no column {self.label}, so all its rows count as normal.")
        elif self.label and self.normal_labels is None:
            value = labelled.rows[~labelled.is_anomaly][:1].categories(self._column(Role.LABEL))[0]
            remarks.append(f"Rows with {self.label} = {value} count as normal (data.normal decides).")
        if self.label and self.test.groups is None:
            remarks.append(f"{self.test.rows.table.source} has no column {self.label}, so its rows are unlabelled.")
        if len(self.test) and self.test_files and self.test.is_anomaly.all():
            remarks.append(
                f"No row of {self.test.rows.table.source} is labelled normal. Does data.normal need another value?"
            )
        if unused := int(self.train.is_anomaly.sum()) - sum(map(len, self.anomalies)):
            remarks.append(
                f"{unused:,} labelled anomalies in the training file only measure dev_aupr (data.seen trains on them)."
            )
        tested = row_hashes(self.test.rows, self.feature_columns)
        for kind, parts in (("training rows", [self.train.rows]), ("known anomalies", self.known_anomalies)):
            if shared := sum(np.isin(tested, row_hashes(rows, self.feature_columns)).sum() for rows in parts):
                remarks.append(f"{shared:,} of the {len(self.test):,} test rows are duplicates of {kind}.")
        return remarks

    @cached_property
    def _table(self) -> Table:
        return self.load()

    @cached_property
    def _given(self) -> dict[str, Role]:
        given: dict[str, Role] = {}
        for key, (role, names) in self.named.items():
            if role in _LABELS and not self._trains_with_label:
                continue
            for name in find_columns(f"data.{key}", names, self._table.names, self._table.source):
                if name in given and Role.DROPPED not in (role, given[name]) and {role, given[name]} != _LABELS:
                    raise InputError(f"Column {name} is named twice: in data.{key}, and as a {given[name]}.")
                given[name] = role
        return given

    @cached_property
    def _trains_with_label(self) -> bool:
        """Healthy rows often come without the label that the test rows have."""
        if not self.label:
            return False
        if match_names([self.label], self._table.names) or not self.test_files:
            return True
        options = replace(self.options, usual_decimal=self._table.decimal)
        first = next(read_chunks(find_files(self.test_files), options), None)
        return first is None or not match_names([self.label], first.names)

    @cached_property
    def _idle_labels(self) -> dict[str, str]:
        return idle_labels(
            self._table.rows(), [name for name in self._table.names if name not in self._given], self.label
        )

    def _column(self, role: Role) -> str:
        (name,) = self.named["label" if role is Role.LABEL else "group"][1]
        return match_names([name], self._table.names)[name]

    @cached_property
    def _labelled(self) -> Labelled:
        rows, given, groups = self._table.rows(), self._given, None
        if self._trains_with_label:
            group = self._column(Role.GROUP) if self.group else None
            groups = read_groups(rows, self._column(Role.LABEL), self.normal_labels, group, must_occur=True)
        labelled = Labelled(rows, groups)
        carried = {name for name, role in self._table.declared.items() if role.is_carried}
        refuse_hidden_labels(
            labelled, [name for name in self._table.names if name not in {*given, *carried, *self._idle_labels}]
        )
        return labelled

    @cached_property
    def _roles(self) -> dict[str, Role]:
        """Judged on the normal training rows alone."""
        normal = self.train.rows[~self.train.is_anomaly]
        found = find_roles(normal, [name for name in self._table.names if name not in self._given]) | self._given
        found |= dict.fromkeys(self._idle_labels, Role.DROPPED)
        roles = {name: found[name] for name in self._table.names}
        if not any(role.is_feature for role in roles.values()):
            raise InputError(
                f"{self._table.source} has no column to learn from: {listing(f'{n} is {r}' for n, r in roles.items())}."
                "\nName some in data.numeric or data.categorical, or set data.separator if the columns ran together."
            )
        return roles

    @cached_property
    def _held_out(self) -> np.ndarray:
        """`holdout` of the normal rows, half of each seen group, and all other anomalies."""
        labelled = self._labelled
        held = labelled.is_anomaly.copy()
        normal = np.flatnonzero(~held)
        held[normal[hold_out(len(normal), self.holdout, self.split, self.test_seed)[1]]] = True
        for group in self.seen:
            members = np.flatnonzero(labelled.is_in([group]))
            if not len(members):
                known = listing(labelled.anomaly_groups) or "none"
                raise InputError(f"data.seen: there is no group {group}. The groups are {known}.")
            held[members[hold_out(len(members), 0.5, self.split, self.test_seed)[0]]] = False
        return held
