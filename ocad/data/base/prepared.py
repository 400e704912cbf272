"""A data set as training takes it: read, split and encoded. Neither value here ever changes."""

import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from ocad.data.base.known import Anomalies
from ocad.data.base.labelled import Labelled
from ocad.data.base.splits import Parts, Split, originals
from ocad.encoding import Encoded, Encoder
from ocad.features.stage import RowKind, Stage
from ocad.tables import Role, Rows
from ocad.tables.cache import cache_folder
from ocad.tables.options import Shape

IN_MEMORY_BYTES = 1 << 30
_DEVELOPMENT_ROWS = 10_000  # of each class, since they are scored in every epoch
_FAMILY_ROWS = 1_000
_COUNTED_CELLS = 1 << 23


@dataclass(frozen=True)
class TrainingSet:
    """What has been read."""

    train: Labelled
    roles: Mapping[str, Role]
    stage: Stage
    """How a detector trained on these rows must make its rows of new input."""
    split: Split
    held_out: Labelled | None = None
    """The test rows, if they were in the same table."""
    remarks: Sequence[str] = ()
    shape: Shape = field(default_factory=Shape)
    record_roles: Mapping[str, Role] = field(default_factory=dict)
    """Of a user's own columns, before the stage has made features of them."""
    verdicts: Mapping[bool, Rows] = field(default_factory=dict)
    """An analyst's true and false alerts, with the training table's columns."""

    @property
    def spare(self) -> Rows | None:
        """Rows that are held out and have no labels test nothing, so they calibrate too."""
        return self.held_out.rows if self.held_out and self.held_out.groups is None else None

    def with_spare(self, rows: Rows) -> Rows:
        return rows.table.rows(np.r_[rows.index, self.spare.index]) if self.spare else rows

    @property
    def telling_columns(self) -> list[str]:
        return telling_columns(self.roles, self.stage)


def telling_columns(roles: Mapping[str, Role], stage: Stage) -> list[str]:
    """Those by which copies are known. A text stands for its own features, which are learnt only after the split."""
    names = [name for name, role in roles.items() if role.is_feature]
    if stage.grain.kind is not RowKind.RECORD:
        return names
    return list(dict.fromkeys(stage.feature(name).column for name in names))


def counted_rows(read: TrainingSet, parts: Parts) -> Rows:
    """For counts from which each row is left out in its turn: the normal rows of all parts, and each copy once."""
    table = read.train.rows.table
    index = np.unique(np.r_[parts.fit.index, parts.validation.index, parts.calibration.index])
    rows = table.rows(index[index < len(table)]).spread(_COUNTED_CELLS // len(read.roles))
    names = [name for name, role in read.roles.items() if role.is_feature or role.is_carried]
    is_original = originals(rows, names) == np.arange(len(rows))
    false_alerts = parts.fit.index[parts.fit.index >= len(table)]
    return parts.fit.table.rows(np.r_[rows.index[is_original], false_alerts])


@dataclass(frozen=True)
class Prepared:
    """The features take time and room, so each set of them is worked out when it is first needed."""

    read: TrainingSet
    encoder: Encoder
    normal: Parts
    anomalies: Anomalies
    seen: tuple[Rows, Rows]
    """Of those to train on, the ones for fitting and the ones for early stopping."""
    known: Sequence[Rows]
    """Anomalies to train on that stand apart from the training rows."""
    verdicts: Mapping[bool, Rows]
    """The true alerts, which are among `known`, and the false ones, which `normal` repeats. Either may be absent."""
    fits_all: bool
    """Whether the validation rows are among those that fit."""

    def fingerprint(self) -> str:
        """The same as long as all rows that it trains on are. After a point, it names their kind of stage."""
        apart = [*self.known, *([self.verdicts[False]] if False in self.verdicts else [])]
        if len(self.anomalies.from_test):
            apart += [each.rows for each in (self.anomalies.seen, self.anomalies.unseen) if len(each)]
        rows = "".join(each.fingerprint() for each in (self.read.train, *map(Labelled, apart)))
        return f"{rows}.{type(self.read.stage).__name__}"

    @cached_property
    def with_other_gaps(self) -> "Prepared":
        """With gaps marked if this has them unmarked, and the reverse."""
        return replace(self, encoder=replace(self.encoder, marks_gaps=not self.encoder.marks_gaps))

    @cached_property
    def fitting(self) -> tuple[Tensor, Tensor]:
        """The features of the normal rows and of the seen and known anomalies."""
        anomalies = [encode_rows(self.encoder, rows) for rows in (self.seen[0], *self.known)]
        return encode_rows(self.encoder, self.normal.fit), torch.cat(anomalies)

    @cached_property
    def validation(self) -> tuple[Tensor, Tensor]:
        return encode_rows(self.encoder, self.normal.validation), encode_rows(self.encoder, self.seen[1])

    @cached_property
    def development(self) -> tuple[Encoded, Encoded] | None:
        """Normal rows of the validation part and the unseen anomalies, if there are any and neither was fitted on."""
        unseen = self.anomalies.unseen
        if not len(unseen) or self.fits_all:
            return None
        most = min(_DEVELOPMENT_ROWS, 4 * self.encoder.rows_at_once)
        normal, anomalies = self.normal.validation.spread(most), unseen.rows.spread(most)
        return self.encoder.encode_rows(normal), self.encoder.encode_rows(anomalies)

    @cached_property
    def families(self) -> dict[str, Encoded]:
        """Some unseen anomalies of each group, however rare it is among them."""
        unseen = self.anomalies.unseen
        groups = {name: unseen.rows[unseen.is_in([name])] for name in unseen.anomaly_groups}
        return {name: self.encoder.encode_rows(rows.spread(_FAMILY_ROWS)) for name, rows in groups.items()}


def encode_rows(encoder: Encoder, rows: Rows) -> Tensor:
    """In memory, or mapped from a nameless file if the rows are many."""
    shape = (len(rows), encoder.width)
    if 4 * len(rows) * encoder.width <= IN_MEMORY_BYTES:
        features = torch.empty(shape)
    else:
        cache_folder().mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=cache_folder()) as file:
            features = torch.from_numpy(np.memmap(file, np.float32, "w+", shape=shape))
    start = 0
    for piece, values in encoder.values(rows.chunks()):
        features[start : start + len(piece)] = encoder.encode(values).features
        start += len(piece)
    return features
