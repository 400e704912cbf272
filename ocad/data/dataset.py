"""A data set's rows, and the values that follow from them: its parts, its encoder and their tensors."""

import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import ClassVar

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from ocad.data.labelled import Labelled
from ocad.data.repeats import originals
from ocad.data.splits import FEWEST_ROWS, Parts, Split, split_normal, split_seen
from ocad.detector import Detector
from ocad.encoding import Encoded, Encoder
from ocad.features.packets import PacketFeatures
from ocad.features.stage import Stage
from ocad.seeding import Purpose, derive_seed
from ocad.tables import Role, Rows
from ocad.tables.cache import cache_folder

IN_MEMORY_BYTES = 1 << 30
_CLEARED_SHARE = 0.25
_DEVELOPMENT_ROWS = 10_000  # of each class, since they are scored in every epoch


class DataSet:
    """Each value is worked out when it is first asked for."""

    categories: ClassVar[Mapping[str, Sequence[str]]] = {}
    """The categories of the columns for which the data set declares them."""
    infers_roles = False
    """Whether the columns' roles are guessed, and so must be shown."""
    is_stream = False
    """Whether the test rows are in time order, so that a plot over them means something."""
    may_hold_copies = True
    """Whether rows may have been duplicated, so that the copies must be kept out of calibration."""

    seen: tuple[str, ...]
    seed: int
    max_rows: int | None
    _split: Split | None
    _is_borrowing = False

    def read_train(self) -> Labelled:
        """The training rows. Labelled anomalies among them are used only if their group is `seen`."""
        raise NotImplementedError

    def read_test(self) -> Labelled:
        raise NotImplementedError

    def read_known(self) -> list[Rows]:
        """Anomalies to train on that stand apart from the training rows."""
        return []

    def read_cleared(self) -> pa.RecordBatch | None:
        """False alerts to learn as normal, with the training table's columns."""
        return None

    def default_split(self) -> Split:
        return "ordered" if self.is_stream else "random"

    def roles(self) -> dict[str, Role]:
        """What each column of the training table is."""
        table = self.train.rows.table
        return {name: Role.NUMBER if table.is_numeric(name) else Role.CATEGORY for name in table.names}

    def remarks(self) -> list[str]:
        """What a user should know about these rows before trusting a result."""
        return []

    def measure(self, detector: Detector) -> dict[str, float]:
        """Metrics that only this data set can give."""
        return {}

    def check(self) -> None:
        """Read everything now, so that a bad file is named before training and not after it."""
        for chunk in islice(self.test.rows.chunks(), 1):
            self.encoder.match(chunk)
        _ = self.encoder, self.anomalies, self.known_anomalies

    def fingerprint(self) -> str:
        """The same as long as all rows that it trains on are."""
        apart = [*self.known_anomalies, *([self.cleared] if self.cleared else [])]
        return "".join(each.fingerprint() for each in (self.train, *map(Labelled, apart)))

    def borrow(self, encoder: Encoder, stage: Stage) -> None:
        """Encode as a trained network expects, whatever these rows' own ranges and categories are."""
        if (vars(self).get("encoder"), vars(self).get("stage")) != (encoder, stage):
            self._forget_encoding()
            self.encoder, self.stage, self._is_borrowing = encoder, stage, True

    def stop_borrowing(self) -> None:
        if self._is_borrowing:
            self._forget_encoding()
            self._is_borrowing = False

    def _forget_encoding(self) -> None:
        for name in ("encoder", "stage", "fitting", "validation", "development", "test", "known_anomalies"):
            vars(self).pop(name, None)

    @property
    def split(self) -> Split:
        return self._split or self.default_split()

    @cached_property
    def stage(self) -> Stage:
        """How a detector trained on these rows must make its rows of new input."""
        return Stage(PacketFeatures.behind(self.train.rows, self.encoder.names))

    @property
    def test_seed(self) -> int:
        """For a data set that has to hold out its own test rows."""
        return derive_seed(self.seed, Purpose.TEST)

    @cached_property
    def train(self) -> Labelled:
        return self.read_train()

    @cached_property
    def test(self) -> Labelled:
        return self.read_test()

    @cached_property
    def normal(self) -> Parts:
        rows, seed = self.train.rows[~self.train.is_anomaly], derive_seed(self.seed, Purpose.SPLIT)
        copied = originals(rows, self.feature_columns) if self.may_hold_copies and len(rows) >= FEWEST_ROWS else None
        parts = split_normal(rows, self.split, seed, self.max_rows, copied)
        if not self.cleared:
            return parts
        fit, validation = (_with_repeats(part, self.cleared.whole().batch) for part in (parts.fit, parts.validation))
        return replace(parts, fit=fit, validation=validation)

    @cached_property
    def cleared(self) -> Rows | None:
        """They fit and stop early. Among the calibration rows they would raise the threshold for all."""
        batch = self.read_cleared()
        return replace(self.train.rows.table, batches=[batch], sizes=[len(batch)]).rows() if batch else None

    @property
    def feature_columns(self) -> list[str]:
        return [name for name, role in self.roles().items() if role.is_feature]

    @cached_property
    def known_anomalies(self) -> list[Rows]:
        return self.read_known()

    @cached_property
    def anomalies(self) -> tuple[Rows, Rows]:
        return split_seen(self.train, self.seen, self.split, derive_seed(self.seed, Purpose.SPLIT, 1))

    @cached_property
    def encoder(self) -> Encoder:
        return self.fit_encoder()

    def fit_encoder(self) -> Encoder:
        parts = self.normal
        return Encoder.fit(parts.fit, self.roles(), self.categories, held_out=(parts.validation, parts.calibration))

    @cached_property
    def fitting(self) -> tuple[Tensor, Tensor]:
        """The features of the normal rows and of the seen and known anomalies."""
        anomalies = [encode_rows(self.encoder, rows) for rows in (self.anomalies[0], *self.known_anomalies)]
        return encode_rows(self.encoder, self.normal.fit), torch.cat(anomalies)

    @cached_property
    def validation(self) -> tuple[Tensor, Tensor]:
        return encode_rows(self.encoder, self.normal.validation), encode_rows(self.encoder, self.anomalies[1])

    @cached_property
    def development(self) -> tuple[Encoded, Encoded] | None:
        """Normal rows of the validation part, and the training file's anomalies that are not seen, if it has any."""
        anomalies = self.train.rows[self.train.is_anomaly & ~self.train.is_in(self.seen)]
        if not len(anomalies):
            return None
        most = min(_DEVELOPMENT_ROWS, 4 * self.encoder.rows_at_once)
        normal = self.normal.validation
        return self.encoder.encode_rows(normal.spread(most)), self.encoder.encode_rows(anomalies.spread(most))


def _with_repeats(rows: Rows, cleared: pa.RecordBatch) -> Rows:
    """A few rows among many would hardly move a network."""
    repeats = max(round(_CLEARED_SHARE * len(rows) / len(cleared)), 1)
    table = rows.table.extended(cleared.take(np.tile(np.arange(len(cleared)), repeats)))
    return table.rows(np.r_[rows.index, len(rows.table) : len(table)])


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
