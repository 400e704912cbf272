"""How new each alert is, and with `adapt=true`, which alerts have become an entity's new normal."""

from collections import OrderedDict
from dataclasses import dataclass

import numpy as np

from ocad.scoring.trained import Trained

LASTING = 100
"""The alerts after which a change counts as lasting, if they make up a quarter of the entity's rows in that time."""
_LOUD = 10  # deviations. A change that is further out must last longer in proportion
_LONGEST = 800
_REMEMBERED = 1024  # alerts of each entity
_MOST_NUMBERS = 1 << 24
MOST_ENTITIES = 100_000
_DELAY = 24  # rows before an alert makes others like it less new, so that an incident can grow in plain sight
_REVIEWED_EVERY = 16  # alerts
_LEAST_DEVIATION = 0.02  # of the training range


class Novelty:
    """How many deviations a row lies from the nearest known value, in the feature in which that is most."""

    def __init__(self, trained: Trained) -> None:
        encoder = trained.encoder
        references = trained.references if trained.references.size else np.zeros((len(encoder.columns), 1))
        self.known = np.sort(encoder.encode(references).features.numpy().astype(float), axis=0)
        self.mean, self.variance = self.known.mean(axis=0), self.known.var(axis=0)
        self.least, self.weights = np.full(encoder.width, _LEAST_DEVIATION), np.ones(encoder.width)
        for position, column in enumerate(encoder.columns[index] for index in encoder.scalars):
            if tail := trained.stage.feature(column.name).tail:
                self.least[position], self.weights[position] = tail.least_deviation / (2 * column.halves[1]), tail.news
        self.deviation = np.sqrt(self.variance).clip(self.least)

    def distances(self, features: np.ndarray) -> np.ndarray:
        """(rows, features), to the training rows' values."""
        distances = np.empty(features.shape)
        for position, (known, values) in enumerate(zip(self.known.T, features.T, strict=True)):
            above = np.searchsorted(known, values).clip(max=len(known) - 1)
            distances[:, position] = np.abs(known[[(above - 1).clip(min=0), above]] - values).min(axis=0)
        return distances

    def __call__(self, distances: np.ndarray, deviation: np.ndarray | None = None) -> np.ndarray:
        deviation = self.deviation if deviation is None else deviation
        return np.asarray((self.weights * distances / deviation).max(axis=-1))


@dataclass
class EntityAlerts:
    """One entity's latest, oldest first, whether or not they were then let pass."""

    features: np.ndarray
    turns: np.ndarray
    """Each one's number among the entity's rows."""
    count: int = 0
    new_normal: tuple[np.ndarray, np.ndarray] | None = None
    """The lowest and highest value of each feature, if there has been a lasting change."""


class Adaptation:
    """Of one stream. Only earlier rows have a say."""

    def __init__(self, novelty: Novelty, alerts: OrderedDict[str, EntityAlerts]) -> None:
        self._novelty, self._alerts = novelty, alerts
        self._numbers = sum(each.features.size for each in alerts.values())

    def __call__(self, entities: list[str], turns: np.ndarray, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For the next alerts: how new each is beside the earlier ones, and whether it is normal by now."""
        novelties, is_normal = np.zeros(len(turns)), np.zeros(len(turns), bool)
        distances = self._novelty.distances(features)
        for row, (entity, turn, values) in enumerate(zip(entities, turns, features, strict=True)):
            alerts = self._alerts.pop(entity, None) or EntityAlerts(features[:0], turns[:0])
            if alerts.count % _REVIEWED_EVERY == 0 or alerts.turns[-1] < turn - _LONGEST:
                alerts.new_normal = self._new_normal(alerts, turn)
            if alerts.new_normal:
                is_normal[row] = ((alerts.new_normal[0] <= values) & (values <= alerts.new_normal[1])).all()
            novelties[row] = self._beside(alerts.features[alerts.turns <= turn - _DELAY], values, distances[row])
            self._remember(entity, alerts, turn, values)
        return novelties, is_normal

    def _beside(self, earlier: np.ndarray, values: np.ndarray, distances: np.ndarray) -> np.ndarray:
        """The earlier alerts join the known values, and widen their deviation."""
        novelty = self._novelty
        if not len(earlier):
            return novelty(distances)
        squares = len(novelty.known) * novelty.variance + np.square(earlier - novelty.mean).sum(axis=0)
        deviation = np.sqrt(squares / (len(novelty.known) + len(earlier))).clip(novelty.least)
        return novelty(np.minimum(distances, np.abs(earlier - values).min(axis=0)), deviation)

    def _new_normal(self, alerts: EntityAlerts, turn: int) -> tuple[np.ndarray, np.ndarray] | None:
        """Tukey's far fences around the latest alerts, which a quarter of them cannot move."""
        if len(alerts.turns) < LASTING:
            return None
        low, middle, high = np.quantile(alerts.features[-2 * LASTING :], [0.25, 0.5, 0.75], axis=0)
        loudness = float(self._novelty(np.abs(middle - self._novelty.mean)))
        needed = int(np.clip(LASTING * loudness / _LOUD, LASTING, _LONGEST))
        if len(alerts.turns) < needed or alerts.turns[-needed] < turn - 4 * needed:
            return None
        reach = 3 * np.maximum(high - low, self._novelty.deviation)
        return low - reach, high + reach

    def _remember(self, entity: str, alerts: EntityAlerts, turn: int, values: np.ndarray) -> None:
        """Past the limit, the entities are forgotten whose last alert is longest ago."""
        self._numbers -= alerts.features.size
        alerts.features = np.vstack([alerts.features[1 - _REMEMBERED :], values])
        alerts.turns, alerts.count = np.append(alerts.turns[1 - _REMEMBERED :], turn), alerts.count + 1
        self._alerts[entity] = alerts
        self._numbers += alerts.features.size
        while self._numbers > _MOST_NUMBERS or len(self._alerts) > MOST_ENTITIES:
            self._numbers -= self._alerts.popitem(last=False)[1].features.size
