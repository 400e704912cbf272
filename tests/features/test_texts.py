import math

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from ocad import AnomalyClassifier, Detector
from ocad.features.texts import Text
from ocad.tables import Table
from tests.making import connections, train_on_windows

GENERATED = "x9k2qp7vz0jw4hty8rm3bn6cd1fg5lsaue.example.org"


def names(count, seed=0):
    return [f"www.site{number}.com" for number in np.random.default_rng(seed).zipf(1.3, count) % 400]


def test_length_entropy_and_rarity_are_what_their_names_say():
    rows = Table.of({"q": ["abab"] * 8 + ["é"] * 2}).rows()
    text = Text.fit(rows, rows.whole(), "q")
    found = text.measures(pa.array([" abab", "aaaaaaab", "é", None, "-"]))
    assert found[0].tolist() == [4, 8, 1, 0, 0]
    assert found[1] == pytest.approx([1, 3 / 8 + 7 / 8 * math.log2(8 / 7), 1, 0, 0], abs=1e-6)
    assert found[2] == pytest.approx([math.log(10 / 8), *[math.log(10)] * 4], abs=1e-6)


def test_a_plain_tables_text_gives_three_features_and_no_categories(tmp_path):
    def table(seed):
        return pd.DataFrame({"query": names(1500, seed), "size": np.random.default_rng(seed).normal(60, 5, 1500)})

    AnomalyClassifier(fpr=0.02).fit(table(0)).detector_.save(tmp_path / "queries")
    detector, later = Detector.load(tmp_path / "queries"), table(1)
    assert detector.encoder.names == ["size", "length of query", "entropy of query", "rarity of query"]
    later.loc[0, "query"] = GENERATED
    found = detector.explain(later)
    assert found.loc[0, ["query", "reason_1"]].tolist() == [GENERATED, "length of query"]
    assert found.value_1[0] == f"46 ({GENERATED})"
    assert 0.005 <= found.anomaly.mean() <= 0.045
    assert detector.predict({"query": GENERATED, "size": 60}).tolist() == [1]


def test_names_of_places_stay_categories():
    rows = pd.DataFrame({"zone": [f"Upper Side {number % 90}" for number in range(900)], "fare": np.arange(900) % 17})
    assert AnomalyClassifier("cells").fit(rows).detector_.encoder.names == ["zone", "fare"]


def test_a_window_with_generated_names_is_blamed_on_them():
    def log(hours, seed):
        return connections(hours, seed).assign(query=lambda records: names(len(records), seed))

    later = log(1, seed=1)
    later.loc[later.index[later.host == "10.0.0.5"][:3], "query"] = GENERATED
    worst = train_on_windows(log(6, seed=0)).explain(later).nlargest(1, "score").iloc[0]
    assert (worst.host, worst.reason_1[-8:]) == ("10.0.0.5", "of query")
