"""The DataModule of `data=table`: its keys, and the files that they name."""

import logging
from collections import Counter
from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
from pydantic import AfterValidator

from ocad.data.base.known import named_groups
from ocad.data.base.labelled import Labelled
from ocad.data.base.module import DataModule
from ocad.data.base.prepared import TrainingSet
from ocad.data.base.splits import Parts, Split, row_hashes
from ocad.data.table.feedback import read_feedback
from ocad.data.table.stages import TimeKeys, staged, with_sound_times
from ocad.data.table.training_set import Columns, Holdout, training_set
from ocad.data.table.wild import tamed
from ocad.encoding import Column, Encoder
from ocad.errors import InputError
from ocad.features.context import clock_of
from ocad.features.feature import Feature, Kind
from ocad.features.packets import Jitter, PacketFeatures, PacketHeaders
from ocad.features.stage import Reader, Stage
from ocad.features.times.calendar import TimeZone
from ocad.features.times.clock import Duration, TimeFormat, microseconds
from ocad.settings import FractionOrZero, PathName, SettingError, checked
from ocad.tables import Chunk, ReadOptions, Rows, Table, find_files, load_table, read_chunks
from ocad.tables.chunk import Skipped
from ocad.tables.files import Partition
from ocad.tables.memory import from_memory, has_names, in_chunks
from ocad.tables.names import match_names, numbered
from ocad.tables.options import (
    BadRows,
    Conventions,
    DecimalMark,
    Pattern,
    Remembered,
    Separator,
    Shape,
    TextEncoding,
    Words,
    Year,
)
from ocad.tables.reader import read_memory
from ocad.tables.roles import SAMPLE_ROWS
from ocad.tables.types import Asked

Files = PathName | Sequence[PathName]

log = logging.getLogger(__name__)


def _is_in_memory(source: Any) -> bool:
    return not isinstance(source, str) and (hasattr(source, "shape") or has_names(source))


def _require_rows(source: Any) -> Any:
    if not _is_in_memory(source):
        raise ValueError("input should be files, a DataFrame or an array")
    return source


Source = Annotated[Any, AfterValidator(_require_rows)] | Files


class UserTable(DataModule):
    """Normal rows train and labelled anomalies test. Without a label, every row counts as normal.

    Args:
        train: A file, a list or a glob. Or rows in memory: a pandas, polars or Arrow table, or a matrix.
        test: Likewise. Without it, `holdout` of the normal rows test, beside the anomalies.
        anomalies: Known anomalies to train on, likewise. They need no label.
        feedback: Outputs of `ocad-score` with a column `verdict`.
        feedback_from: The files that were scored, if the feedback does not name them.
        entity: The column or columns that say who a record is about. Each then has its own windows and habits.
        window: How long a window is, such as `5m`. The rows are then windows of the records.
        time: The time column. Without `window`, each record stays a row, and is judged by those before it.
        time_zone: Whose day it is, and the zone of times that name none.
        time_format: Its format as for `strptime`, or the unit of its numbers.
        normal: The label's value or values for normal rows. By default 0, `normal`, `benign` or the like.
        group: The column that names each anomaly's kind.
        categorical: Columns to use as categories, whatever they look like.
        numeric: Columns to use as quantities, whatever they look like.
        pattern: A regular expression for the lines of a log, with a named group for each column.
        records: The key of the list to read, if a JSON object wraps several.
        gap_words: Words that stand for a missing value.
        bad_rows: `skip` counts damaged rows and goes on. By default the first stops the run.
        year: That of the first record, if the times have none. By default the file's own date tells.
        jitter: By default `relative` for a capture. Rows extracted earlier show which they have.
    """

    infers_roles = True

    @checked
    def __init__(
        self,
        *,
        train: Source | None = None,
        test: Source | None = None,
        anomalies: Source | None = None,
        feedback: Files | None = None,
        feedback_from: Files | None = None,
        entity: str | Sequence[str] | None = None,
        window: Duration | None = None,
        time: str | None = None,
        time_format: TimeFormat | None = None,
        time_zone: TimeZone | None = None,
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
        pattern: Pattern | None = None,
        records: str | None = None,
        gap_words: Words | None = None,
        bad_rows: BadRows | None = None,
        year: Year | None = None,
        jitter: Jitter | None = None,
        **shared: Any,
    ) -> None:
        super().__init__(**shared)
        for key, value in (
            ("normal", normal),
            ("group", group),
            ("seen", self.seen or None),
            ("known", self.known or None),
        ):
            if value is not None and label is None:
                raise SettingError(key, " needs data.label, the column that says which rows are normal.")
        if window is not None and not microseconds(window):
            raise SettingError("window", f"={window} holds no record. Give a time such as 5m.")
        for key, value in (("time_format", time_format), ("time_zone", time_zone)):
            if value is not None and not (time or window):
                raise SettingError(key, " needs data.time or data.window.")
        if feedback_from and not feedback:
            raise SettingError("feedback_from", " needs data.feedback, the file with the verdicts.")
        entities = (entity,) if isinstance(entity, str) else tuple(entity or ())
        self.time_keys = TimeKeys(entities, microseconds(window) if window else None, time, time_format, time_zone)
        self.feedback_files, self.scored_files = feedback, feedback_from
        sources = {"train": train, "test": test, "anomalies": anomalies}
        self._sources = {key: each for key, each in sources.items() if _is_in_memory(each) or each}
        self.holdout, self._jitter = holdout, jitter
        if isinstance(train, np.ndarray) and train.ndim == 2 and train.dtype.kind in "biuf":
            named = {*drop, *categorical, *entities, label, group, time}  # the others are quantities by contract
            numeric = [name for name in numbered(train.shape[1]) if name not in named]
        normal = [str(normal)] if isinstance(normal, str | bool) else normal
        self.columns = Columns(label, normal, group, drop, categorical, numeric)
        self._remembered, self._skips = Remembered(pattern, records, tuple(gap_words or ())), bad_rows == "skip"
        asked = (*self.text_columns, *numeric, *([time] if time else []))
        self._options = ReadOptions(
            separator, decimal, header, encoding, sheet, quotes, named=asked, section="data.", year=year
        )

    @property
    def options(self) -> ReadOptions:
        options = replace(self._remembered.added_to(self._options), skipped=Skipped() if self._skips else None)
        options = replace(options, keeps_strays=self.checks_cells and self.time_keys == TimeKeys())
        if not self._borrowed:
            return options
        encoder, stage = self._borrowed
        return replace(encoder.remembered.added_to(options), named=(*options.named, *stage.reader(encoder).layout))

    def reading_by(self, conventions: Conventions) -> Self:
        """A copy that has read nothing yet."""
        other = copy(self)
        other._remembered = replace(self._remembered, shape=Shape(conventions=conventions))
        other._training_set = other._prepared_set = other._test_set = None
        return other

    def table_of(self, rows: Any, source: str) -> Table:
        """Of rows in memory."""
        options = self.options
        whole = replace(read_memory(rows, source, options), skipped=options.skipped)
        table = Table.of_chunks(in_chunks(whole), source, Asked(self.text_columns, options=options))
        return replace(table, skipped=len(whole) - len(table))

    def load(self) -> Table:
        """The whole training table. A subclass may take it from elsewhere than files."""
        if "train" not in self._sources:
            raise InputError("data=table needs a file. Name it with data.train=FILE.")
        if not (paths := self._files("train")):
            return self.table_of(self._sources["train"], "the training table")
        stage = PacketHeaders() if self.time_keys != TimeKeys() else PacketFeatures(self._jitter or "relative")
        return load_table(paths, self.options, text=self.text_columns, numeric=self.columns.numeric, stage=stage)

    def _files(self, key: str) -> list[Path]:
        """There are none for rows in memory."""
        source = self._sources.get(key)
        return [] if source is None or _is_in_memory(source) else find_files(source)

    @property
    def text_columns(self) -> list[str]:
        return [*self.columns.categorical, *self.columns.drop, *self.columns.labels, *self.time_keys.entity]

    def read_training_set(self, stage: Stage | None) -> TrainingSet:
        keys = self.time_keys
        if stage and keys.makes_windows and not stage.grain.is_summary:
            raise InputError("The model was trained on single rows. Leave out data.entity and data.window.")
        if stage and keys.is_timed and not stage.grain.is_timed and not stage.grain.is_summary:
            raise InputError("The model was trained without a time. Leave out data.time.")
        table, columns = self.load(), self.columns
        if self._only_test_has_label(table):
            columns = replace(columns, label=None, group=None)
        if keys == TimeKeys() and (self._jitter or table.unit == "packet"):
            stage = stage or PacketFeatures(self._jitter or "relative")
        seen = named_groups(self.seen, self.known)
        holdout = None if "test" in self._sources else Holdout(self.holdout, seen, self.test_seed)
        split, options = self._split or self._usual_split(table, stage), self.options
        read, skipped = (
            training_set(table, columns, keys, holdout, split, stage, options, self.split_rows),
            options.skipped,
        )
        if self._borrowed:
            read = replace(read, shape=self.options.shape)
        if self.feedback_files:
            scored = find_files(self.scored_files) if self.scored_files else None
            read = read_feedback(find_files(self.feedback_files), scored, read, self.options)
        if not skipped:
            return read
        return replace(read, remarks=[f"Skipped {table.skipped + skipped.count:,} damaged row(s).", *read.remarks])

    def _only_test_has_label(self, table: Table) -> bool:
        """Healthy rows often come without the label that the test rows have."""
        label = self.columns.label
        if not label or "test" not in self._sources or match_names([label], table.names):
            return False
        if paths := self._files("test"):
            first = next(read_chunks(paths, replace(self.options, usual_decimal=table.decimal)), None)
        else:
            first = from_memory(self._sources["test"], "the test table")
        return first is not None and bool(match_names([label], first.names))

    def _usual_split(self, table: Table, stage: Stage | None) -> Split:
        if self.time_keys != TimeKeys():
            return "ordered" if (stage.grain if stage else self.time_keys).is_timed else "random"
        files = self._files("train")
        several = len(files) > 1 and not isinstance(files[0], Partition)  # partitions need not follow time
        if table.is_sparse and self.options.conventions.surveys_keys:  # services cut their JSON into files at will
            several = False
        return "ordered" if several or table.unit == "packet" else "random"

    def read_train(self) -> Labelled:
        return self.train

    def read_test(self) -> Labelled:
        return self.read_test_for(self.encoder) if "test" in self._sources else self._held_out()

    def _held_out(self) -> Labelled:
        assert self.training_set.held_out is not None
        return self.training_set.held_out

    def read_test_for(self, encoder: Encoder) -> Labelled:
        if "test" not in self._sources:
            return self._held_out()
        table = self._load_later("test", encoder, self.stage)
        # Where training has settled which value is normal, all test rows may well be anomalies.
        must_have_normal = self.columns.normal is None and self.columns.label in table.names
        if must_have_normal and "train" in self._sources:
            must_have_normal = self.train.groups is None
        return self._staged(self.columns.labelled(table, must_have_normal), self.stage)

    def _staged(self, records: Labelled, stage: Stage) -> Labelled:
        skipped = self.options.skipped
        rows = staged(with_sound_times(records, clock_of(stage), skipped), stage)
        if skipped and (count := records.rows.table.skipped + skipped.count):
            log.warning("Skipped %s damaged row(s) of %s.", f"{count:,}", records.rows.table.source)
        return rows

    def read_known(self, encoder: Encoder, stage: Stage) -> list[Rows]:
        if "anomalies" not in self._sources:
            return []
        table = self._load_later("anomalies", encoder, stage)
        records = replace(self.columns, group=None).labelled(table, must_have_normal=False)
        if records.groups is not None and not records.is_anomaly.all():
            raise InputError(
                f"data.anomalies: {table.source} has {np.count_nonzero(~records.is_anomaly):,} row(s) that column "
                f"{self.columns.label} calls normal.\nRemove them, or train on labelled groups with data.seen."
            )
        return [self._staged(records, stage).rows]

    def _load_later(self, key: str, encoder: Encoder, stage: Stage) -> Table:
        if paths := self._files(key):
            return _load_like_training(paths, self.options, encoder, stage, self.columns.labels)
        return _take_like_training(
            self._sources[key], f"the {key} table", self.options, encoder, stage, self.columns.labels
        )

    def fit_encoder(self, read: TrainingSet, parts: Parts) -> Encoder:
        encoder = tamed(super().fit_encoder(read, parts), parts.fit, read.train.rows[~read.train.is_anomaly])
        cleared = parts.fit[parts.fit.index >= len(read.train.rows.table)]
        columns = (_as_meant(column, read.stage.feature(column.name), cleared) for column in encoder.columns)
        judged = {feature.column for feature in read.stage.features.values() if feature.kind is Kind.NOVELTY}
        columns = (_with_stand_in(column, parts.fit) if column.name in judged else column for column in columns)
        return replace(encoder, columns=tuple(columns), remembered=replace(self._remembered, shape=read.shape))

    def remarks(self) -> list[str]:
        prepared, train, test, label = self.prepared_set, self.train, self.test, self.columns.label
        remarks = list(prepared.read.remarks)
        if self.feedback_files:
            true, false = (len(prepared.verdicts.get(verdict, ())) for verdict in (True, False))
            remarks.append(f"The feedback gives {true:,} true alert(s) and {false:,} false.")
        if label and train.groups is None:
            remarks.append(f"{train.rows.table.source} has no column {label}, so all its rows count as normal.")
        if label and test.groups is None:
            remarks.append(f"{test.rows.table.source} has no column {label}, so its rows are unlabelled.")
        if len(test) and "test" in self._sources and test.is_anomaly.all():
            remarks.append(
                f"No row of {test.rows.table.source} is labelled normal. Does data.normal need another value?"
            )
        if self.known is None and (unused := len(prepared.anomalies.unseen)):
            remarks.append(
                f"{unused:,} labelled anomalies in the training file only measure dev_aupr (data.seen trains on them)."
            )
        if self.stage.grain.is_timed:  # rows at other times are no duplicates
            return remarks
        features = [name for name, role in prepared.read.roles.items() if role.is_feature]
        tested = row_hashes(test.rows, features)
        known = [*prepared.known, *([prepared.anomalies.seen.rows] if len(prepared.anomalies.from_test) else ())]
        for kind, parts in (("training rows", [train.rows]), ("known anomalies", known)):
            if shared := sum(np.isin(tested, row_hashes(rows, features)).sum() for rows in parts):
                remarks.append(f"{shared:,} of the {len(test):,} test rows are duplicates of {kind}.")
        return remarks


def _as_meant(column: Column, feature: Feature, false_alerts: Rows) -> Column:
    """A surprise is on its scale already, whatever the training rows happen to show. Only false alerts widen that."""
    if tail := feature.tail:
        cleared = false_alerts.whole().numbers(column.name) if len(false_alerts) else np.empty(0)
        ends = np.r_[-tail.unit if tail.has_low_side else 0.0, tail.unit, cleared]
        return replace(column, kind="numeric", low=float(np.nanmin(ends)), high=float(np.nanmax(ends)), fill=0.0)
    return replace(column, is_logarithmic=feature.is_count)


def _with_stand_in(column: Column, fitting: Rows) -> Column:
    """Where new categories keep coming, only novelty may tell one entity's usual firsts from another's rare one."""
    if column.kind != "categorical" or column.is_closed:
        return column
    ((commonest, _),) = Counter(fitting.spread(SAMPLE_ROWS).categories(column.name)).most_common(1)
    return replace(column, stand_in=column.code(commonest))


def _load_like_training(
    paths: Sequence[Path], options: ReadOptions, encoder: Encoder, stage: Stage, labels: Sequence[str]
) -> Table:
    """Test rows or known anomalies, with columns under their training names and the `labels` under the user's.

    These are still records, since their labels must be read before a stage makes its rows.
    """
    reader = stage.reader(encoder)
    return load_table(
        paths,
        encoder.like_training(options, reader.layout),
        text=_text_columns(reader, labels),
        numeric=list(reader.units),
        units=reader.units,
        stage=stage.before_summing(),
        prepare=partial(_renamed, reader, labels),
        variant=repr(list(reader.layout)),
    )


def _take_like_training(
    rows: Any, source: str, options: ReadOptions, encoder: Encoder, stage: Stage, labels: Sequence[str]
) -> Table:
    """The same for rows in memory."""
    reader = stage.reader(encoder)
    options = encoder.like_training(options, reader.layout)
    whole = read_memory(rows, source, options)
    asked = Asked(
        _text_columns(reader, labels), list(reader.units), reader.units, options if options.keeps_strays else None
    )
    chunks = (_renamed(reader, labels, chunk) for chunk in in_chunks(whole))
    return Table.of_chunks(chunks, source, asked)


def _text_columns(reader: Reader, labels: Sequence[str]) -> list[str]:
    return [name for name in (*reader.names, *labels) if name not in reader.units]


def _renamed(reader: Reader, labels: Sequence[str], chunk: Chunk) -> Chunk:
    found = reader.match(chunk)
    by_layout = {name: found[known] for name, known in match_names(labels, found).items()}
    by_header = match_names(labels, chunk.names) if chunk.has_header else {}
    needed = {name: found[name] for name in reader.names if name in found}
    return replace(chunk.renamed(needed | by_layout | by_header), has_header=True)
