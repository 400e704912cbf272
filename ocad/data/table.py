"""A user's own table or capture."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from ocad.data.base import DataModule
from ocad.data.feedback import Feedback
from ocad.data.labelled import NORMAL, Labelled
from ocad.data.labels import idle_labels, possible_labels, read_groups, refuse_hidden_labels
from ocad.data.later_files import LikeTraining
from ocad.data.repeats import row_hashes
from ocad.data.splits import Split, hold_out
from ocad.data.wild import tamed
from ocad.data.windowing import WindowKeys, windowed, with_log_scales
from ocad.encoding import Encoder
from ocad.errors import InputError, listing
from ocad.features.packets import Jitter, PacketFeatures, header_records
from ocad.features.stage import Stage
from ocad.features.times import Duration, TimeFormat, microseconds
from ocad.settings import FractionOrZero, PathName, SettingError, checked
from ocad.tables import ReadOptions, Role, Rows, Table, find_files, load_table, read_chunks
from ocad.tables.files import Partition
from ocad.tables.names import find_columns, match_names
from ocad.tables.options import DecimalMark, Separator, TextEncoding
from ocad.tables.roles import SAMPLE_ROWS, find_roles

Files = PathName | Sequence[PathName]
_LABELS = {Role.LABEL, Role.GROUP}


class UserTable(DataModule):
    """Normal rows train and labelled anomalies test. Without a label, every row counts as normal.

    Args:
        train: A file, a list or a glob.
        test: Likewise. Without it, `holdout` of the normal rows test, beside the anomalies.
        anomalies: Files of known anomalies to train on. They need no label.
        feedback: Outputs of `ocad-score` with a column `verdict`.
        feedback_from: The files that were scored, if the feedback does not name them.
        entity: The column that says who a record is about. Each then has its own windows.
        window: How long a window is, such as `5m`. With this or `entity`, the rows are windows of the records.
        time: The column that windows follow.
        time_format: Its format as for `strptime`, or the unit of its numbers.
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
        feedback: Files | None = None,
        feedback_from: Files | None = None,
        entity: str | None = None,
        window: Duration | None = None,
        time: str | None = None,
        time_format: TimeFormat | None = None,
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
        if window is not None and not microseconds(window):
            raise SettingError("window", f"={window} holds no record. Give a time such as 5m.")
        for key, value in (("time", time), ("time_format", time_format)):
            if value is not None and not (entity or window):
                raise SettingError(key, " is for windows, and needs data.window.")
        if feedback_from and not feedback:
            raise SettingError("feedback_from", " needs data.feedback, the file with the verdicts.")
        self.window_keys = None
        if entity or window:
            self.window_keys = WindowKeys(entity, microseconds(window) if window else None, time, time_format)
        self.feedback_files, self.scored_files = feedback, feedback_from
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
        paths = find_files(self.train_files)
        stage = header_records if self.window_keys else PacketFeatures(self._jitter or "relative")
        return load_table(paths, self.options, text=self.text_columns, numeric=self.named["numeric"][1], stage=stage)

    @property
    def text_columns(self) -> list[str]:
        named = [name for role, names in self.named.values() if role is not Role.NUMBER for name in names]
        return [*named, self.window_keys.entity] if self.window_keys and self.window_keys.entity else named

    def default_split(self) -> Split:
        if self.window_keys:  # windows come in the order of time
            return "ordered" if self.window_keys.length else "random"
        files = find_files(self.train_files) if self.train_files else []
        several = len(files) > 1 and not isinstance(files[0], Partition)  # partitions need not follow time
        return "ordered" if several or self._table.unit == "packet" else "random"

    @cached_property
    def stage(self) -> Stage:
        if self.window_keys:
            normal = self._records.rows[~self._records.is_anomaly]
            return Stage(windows=self.window_keys.fit(normal, self._roles_in(normal)))
        if self._jitter or self._table.unit == "packet":
            return Stage(PacketFeatures(self._jitter or "relative"))
        return super().stage

    def roles(self) -> dict[str, Role]:
        return dict(self._labelled.rows.table.declared) if self.window_keys else self._roles

    def read_train(self) -> Labelled:
        return self._labelled if self.test_files else self._labelled[~self._held_out]

    def read_test(self) -> Labelled:
        if not self.test_files:
            return self._labelled[self._held_out]
        return self._as_rows(self._test_records(self._load_like_training(self.test_files)))

    def _test_records(self, table: Table) -> Labelled:
        if not self.label or self.label not in table.names:
            return Labelled(table.rows())
        group = self.group if self.group in table.names else None
        # Where training has settled which value is normal, all test rows may well be anomalies.
        unsettled = self.normal_labels is None and not (self.train_files and self._trains_with_label)
        return Labelled(table.rows(), read_groups(table.rows(), self.label, self.normal_labels, group, unsettled))

    def read_known(self) -> list[Rows]:
        known = [self._as_rows(Labelled(self._known_records(self.anomaly_files))).rows] if self.anomaly_files else []
        if confirmed := self._feedback.get(True):
            known.append(replace(self._labelled.rows.table, batches=[confirmed], sizes=[len(confirmed)]).rows())
        return known

    def read_cleared(self) -> pa.RecordBatch | None:
        return self._feedback.get(False)

    def _known_records(self, files: Files) -> Rows:
        rows = self._load_like_training(files).rows()
        if not self.label or self.label not in rows.table.names:
            return rows
        is_anomaly = read_groups(rows, self.label, self.normal_labels, None, must_occur=False) != NORMAL
        if not is_anomaly.all():
            raise InputError(
                f"data.anomalies: {rows.table.source} has {np.count_nonzero(~is_anomaly):,} row(s) that column "
                f"{self.label} calls normal.\nRemove them, or train on labelled groups with data.seen."
            )
        return rows

    def fit_encoder(self) -> Encoder:
        encoder = tamed(super().fit_encoder(), self.normal.fit, self.train.rows[~self.train.is_anomaly])
        return with_log_scales(encoder, self.stage.windows) if self.window_keys and self.stage.windows else encoder

    def _as_rows(self, records: Labelled) -> Labelled:
        return windowed(records, self.stage.windows) if self.stage.windows else records

    def _forget_encoding(self) -> None:
        """Another detector's windows are other rows."""
        super()._forget_encoding()
        for name in ("_labelled", "_feedback", "train", "normal", "cleared", "anomalies") if self.window_keys else ():
            vars(self).pop(name, None)

    def _load_like_training(self, files: Files) -> Table:
        labels = [name for name in (self.label, self.group) if name]
        return LikeTraining(self.encoder, self.stage, labels).load(find_files(files), self.options)

    def remarks(self) -> list[str]:
        remarks, labelled = [], self._records
        remarks += [f"Left out column {name}, which {reason}." for name, reason in self._idle_labels.items()]
        used = self.stage.windows.columns if self.stage.windows else self.feature_columns
        for name in possible_labels(labelled.rows, [name for name in used if name not in self._given]):
            kind = "numeric" if self._table.is_numeric(name) else "categorical"
            remarks.append(
                f"Column {name} looks like a label, and is used as a feature. If it is one, pass data.label='{name}' "
                f"or data.drop=['{name}']; if not, data.{kind}=['{name}']."
            )
        if found := self._feedback:
            remarks.append(f"The feedback gives {len(found[True]):,} true alert(s) and {len(found[False]):,} false.")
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
        return self._as_rows(self._records) if self.window_keys else self._records

    @cached_property
    def _feedback(self) -> dict[bool, pa.RecordBatch]:
        """The rows behind true alerts and false ones. An encoder of its own reads them, as the real one needs them."""
        if not self.feedback_files:
            return {}
        reader = Encoder.fit(self.train.rows.spread(SAMPLE_ROWS), self.roles())
        stage = self.stage if self.window_keys else Stage(PacketFeatures(self._jitter or "relative"))
        options = replace(self.options, usual_decimal=self._table.decimal)
        feedback = Feedback(stage, reader, options, find_files(self.scored_files) if self.scored_files else None)
        return feedback.read(find_files(self.feedback_files), like=self._labelled.rows.table)

    @cached_property
    def _records(self) -> Labelled:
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
        roles = self._roles_in(self.train.rows[~self.train.is_anomaly])
        if not any(role.is_feature for role in roles.values()):
            raise InputError(
                f"{self._table.source} has no column to learn from: {listing(f'{n} is {r}' for n, r in roles.items())}."
                "\nName some in data.numeric or data.categorical, or set data.separator if the columns ran together."
            )
        return roles

    def _roles_in(self, normal: Rows) -> dict[str, Role]:
        found = find_roles(normal, [name for name in self._table.names if name not in self._given]) | self._given
        found |= dict.fromkeys(self._idle_labels, Role.DROPPED)
        return {name: found[name] for name in self._table.names}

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
