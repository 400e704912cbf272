"""What a data set gives, and the one way from that to the rows that train."""

from collections.abc import Mapping, Sequence
from itertools import islice
from typing import ClassVar

from torch import Tensor

from ocad.data.labelled import Labelled
from ocad.data.prepared import Prepared, TrainingSet
from ocad.data.repeats import originals
from ocad.data.splits import FEWEST_ROWS, Parts, Split, split_normal, split_seen, with_false_alerts
from ocad.detector import Detector
from ocad.encoding import Encoder
from ocad.features.packets import PacketFeatures
from ocad.features.stage import Stage
from ocad.seeding import Purpose, derive_seed
from ocad.tables import Role, Rows, Table


class DataSet:
    """It reads when it is first asked, and keeps three values: `training_set`, `prepared_set` and `test`."""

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
    _borrowed: tuple[Encoder, Stage] | None = None
    _training_set: TrainingSet | None = None
    _prepared_set: Prepared | None = None
    _test_set: Labelled | None = None

    # What a data set gives

    def read_train(self) -> Labelled:
        """The training rows. Labelled anomalies among them are used only if their group is `seen`."""
        raise NotImplementedError

    def read_test(self) -> Labelled:
        raise NotImplementedError

    def read_training_set(self, stage: Stage | None) -> TrainingSet:
        """`stage` is a trained network's, if there is one to follow."""
        train = self.read_train()
        roles = self.roles(train.rows.table)
        stage = stage or PacketFeatures.behind(train.rows, roles)
        return TrainingSet(train, roles, stage, self._split or ("ordered" if self.is_stream else "random"))

    def roles(self, table: Table) -> dict[str, Role]:
        return {name: Role.NUMBER if table.is_numeric(name) else Role.CATEGORY for name in table.names}

    def read_verdicts(self, read: TrainingSet) -> dict[bool, Rows]:
        """An analyst's true and false alerts, with the training table's columns."""
        return {}

    def read_known(self, encoder: Encoder, stage: Stage) -> list[Rows]:
        return []

    def fit_encoder(self, read: TrainingSet, parts: Parts) -> Encoder:
        return Encoder.fit(parts.fit, read.roles, self.categories, held_out=(parts.validation, parts.calibration))

    def remarks(self) -> list[str]:
        """What a user should know about these rows before trusting a result."""
        return []

    def measure(self, detector: Detector) -> dict[str, float]:
        """Metrics that only this data set can give."""
        return {}

    # What it gets

    @property
    def test_seed(self) -> int:
        """For a data set that has to hold out its own test rows."""
        return derive_seed(self.seed, Purpose.TEST)

    @property
    def training_set(self) -> TrainingSet:
        if self._training_set is None:
            self._training_set = self.read_training_set(self._borrowed[1] if self._borrowed else None)
        return self._training_set

    @property
    def prepared_set(self) -> Prepared:
        if self._prepared_set is None:
            self._prepared_set = prepare(self, self.training_set, self._borrowed[0] if self._borrowed else None)
        return self._prepared_set

    @property
    def test(self) -> Labelled:
        if self._test_set is None:
            self._test_set = self.read_test()
        return self._test_set

    @property
    def train(self) -> Labelled:
        return self.training_set.train

    @property
    def stage(self) -> Stage:
        return self._borrowed[1] if self._borrowed else self.training_set.stage

    @property
    def encoder(self) -> Encoder:
        return self._borrowed[0] if self._borrowed else self.prepared_set.encoder

    @property
    def normal(self) -> Parts:
        return self.prepared_set.normal

    @property
    def fitting(self) -> tuple[Tensor, Tensor]:
        return self.prepared_set.fitting

    def check(self) -> None:
        """Read everything now, so that a bad file is named before training and not after it."""
        encoder = self.prepared_set.encoder
        for chunk in islice(self.test.rows.chunks(), 1):
            encoder.match(chunk)

    def mark_gaps(self, is_wanted: bool) -> None:
        """As the model in training wants it. A borrowed encoder stays as it is."""
        if not self._borrowed and self.encoder.marks_gaps != is_wanted:
            self._prepared_set = self.prepared_set.with_other_gaps

    def borrow(self, trained: tuple[Encoder, Stage] | None) -> None:
        """Make and encode rows as a trained network expects, or with None as these rows themselves suggest."""
        is_own = self._prepared_set is not None and trained == (self.encoder, self.stage)
        if trained != self._borrowed and not is_own:
            self._borrowed = trained
            self._training_set = self._prepared_set = self._test_set = None


def prepare(data: DataSet, read: TrainingSet, encoder: Encoder | None) -> Prepared:
    """Without an `encoder` to follow, one is fitted."""
    train, verdicts = read.train, data.read_verdicts(read)
    rows, copied = train.rows[~train.is_anomaly], None
    if data.may_hold_copies and len(rows) >= FEWEST_ROWS:
        copied = originals(rows, [name for name, role in read.roles.items() if role.is_feature])
    normal = split_normal(rows, read.split, derive_seed(data.seed, Purpose.SPLIT), data.max_rows, copied)
    if False in verdicts:
        normal = with_false_alerts(normal, verdicts[False])
    encoder = encoder or data.fit_encoder(read, normal)
    seen = split_seen(train, data.seen, read.split, derive_seed(data.seed, Purpose.SPLIT, 1))
    unseen = train[train.is_anomaly & ~train.is_in(data.seen)]
    known = [*data.read_known(encoder, read.stage), *([verdicts[True]] if True in verdicts else [])]
    return Prepared(read, encoder, normal, seen, unseen, known, verdicts)
