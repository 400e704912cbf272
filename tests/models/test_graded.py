import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats
from sklearn.metrics import average_precision_score, roc_auc_score
from sklearn.neighbors import NearestNeighbors

from ocad import AnomalyClassifier, Detector
from ocad.data import UserTable
from ocad.models import GradedClassifier, prototypes
from ocad.networks.graded.neighbours import Points
from ocad.networks.views import Ranks
from ocad.training import Loop, fit
from tests.making import Frames, connections, flows

BRIEF = {"model_params": {"width": 32}, "data_params": {"epoch_steps": 25}, "trainer_params": {"max_epochs": 2}}


def fitted(rows, anomalies=None, **model_params):
    settings = BRIEF | {"model_params": BRIEF["model_params"] | model_params}
    return AnomalyClassifier(**settings).fit(rows, anomalies=anomalies).detector_


def cloud(count, seed):
    return pd.DataFrame(np.random.default_rng(seed).normal(size=(count, 8)), columns=list("abcdefgh"))


def aupr(detector, normal, anomalies):
    return average_precision_score(
        [0] * len(normal) + [1] * len(anomalies), detector.score(pd.concat([normal, anomalies]))
    )


def test_ranks_are_normal_quantiles_of_mid_ranks_and_go_on_beyond_the_range():
    rows = torch.tensor([[0.0], [0.0], [0.0], [0.5], [1.0]])
    at = stats.norm.ppf(np.array([2, 4, 5]) / 6)
    ranked = Ranks.of(rows, rows)(torch.tensor([[0.0], [0.25], [1.0], [3.0]]))
    np.testing.assert_allclose(ranked[:, 0], [at[0], at[:2].mean(), at[2], at[2] + 3 * np.log(3)], atol=1e-6)


@pytest.mark.parametrize(("count", "exact"), [(300, 16), (3001, 1)])
def test_the_neighbours_are_scikit_learns_and_a_row_is_not_its_own(count, exact):
    points = torch.tensor(cloud(count, 0).to_numpy(), dtype=torch.float32)
    near, expected = Points(points).around(points[:200]), NearestNeighbors().fit(points).kneighbors(n_neighbors=16)[0]
    assert near.is_own.all()
    assert np.isclose(near.distances[:, :exact], expected[:200, :exact], rtol=1e-4).mean() > 0.97
    np.testing.assert_allclose(near.distances.mean(dim=1), expected[:200].mean(axis=1), rtol=0.05)


def test_a_rare_kind_of_row_in_a_large_table_is_among_the_prototypes():
    torch.manual_seed(0)
    rows = torch.cat([torch.zeros(20_000, 3).bernoulli_(0.5), 5 + torch.rand(10, 3)])
    assert (prototypes.choose(rows, 200)[:, 0] > 2).sum() == 10


def test_it_finds_a_broken_relation_and_keeps_a_bounded_number_of_rows():
    data = Frames(flows(2000), epoch_steps=60, batch_size=256)
    detector = fit(GradedClassifier(width=64, prototypes=300), data, Loop(max_epochs=3)).detector
    broken = flows(200, 2).assign(bytes=lambda table: table.bytes.to_numpy()[::-1])
    assert aupr(detector, flows(200, 1), broken) > 0.8  # chance is 0.5
    assert detector.scorer.network.prototypes.shape == (300, 7)


def test_a_value_between_a_columns_few_values_is_flagged_and_blamed():
    def rows(count, seed):
        return cloud(count, seed).assign(h=np.random.default_rng(seed).choice([10, 20, 30], count))

    detector, odd = fitted(rows(1000, 0)), rows(100, 1).assign(h=21)
    assert detector.predict(odd).mean() > 0.95
    assert (detector.blame(odd.to_numpy().T).shares.argmax(axis=1) == 7).mean() > 0.95


def test_with_contamination_it_finds_an_attack_that_also_hides_among_its_training_rows():
    def attack(count, seed):
        return flows(count, seed).assign(duration=40.0, packets=200, bytes=30_000, secure=0, service="mail")

    detector = fitted(pd.concat([flows(970), attack(30, 1)]), contamination=0.05)
    assert aupr(detector, flows(200, 2), attack(20, 3)) > 0.95


@pytest.mark.parametrize("contamination", [0, 0.05])
def test_the_training_rows_score_as_new_ones_do(contamination):
    detector = fitted(cloud(1500, 0), contamination=contamination)
    scores = np.r_[detector.score(cloud(1500, 0)), detector.score(cloud(1500, 1))]
    assert roc_auc_score([0] * 1500 + [1] * 1500, scores) == pytest.approx(0.5, abs=0.05)


def test_known_anomalies_teach_their_kind_and_blind_it_to_no_other(tmp_path):
    def subtle(count, seed):
        return cloud(count, seed).assign(a=lambda rows: 1.2 + rows.a / 5, b=lambda rows: -1.2 + rows.b / 5)

    blind, taught = fitted(cloud(1000, 0)), fitted(cloud(1000, 0), anomalies=subtle(10, 1))
    assert aupr(taught, cloud(500, 2), subtle(50, 3)) > aupr(blind, cloud(500, 2), subtle(50, 3)) + 0.3
    assert taught.predict(cloud(100, 4).assign(g=-8.0)).mean() > 0.9
    taught.save(tmp_path / "detector")
    np.testing.assert_array_equal(Detector.load(tmp_path / "detector").score(cloud(9, 5)), taught.score(cloud(9, 5)))


def test_a_file_of_known_anomalies_trains_and_is_part_of_the_runs_rows(ocad):
    flows(300).to_csv("train.csv", index=False)
    flows(10, 1).assign(duration=23.0).iloc[:, ::-1].to_csv("known.csv", index=False)
    keys = ["data=table", "data.train=train.csv", "data.anomalies=known.csv", "model=graded", "data.epoch_steps=2"]
    assert "with 10 seen anomalies" in ocad("train", *keys, "logger=none", "output_dir=run").succeeded().out
    assert len(Detector.load("run").scorer.network.known.rows) == 10
    flows(11, 1).to_csv("known.csv", index=False)
    ocad("train", *keys, "logger=none", "output_dir=run").refused("rows have changed")
    flows(3).drop(columns="bytes").to_csv("known.csv", index=False)
    ocad("train", *keys, "logger=none").refused("known.csv", "bytes")


DENSE = {"cells": 1.55, "new values": 0.75, "stray values": 1.8, "gaps": 0.85, "changes": 0.85, "residual": 1.2}
DENSE |= {"ratio": 0.75, "mixture": 1.25}


def weights_for(data, **settings):
    model = GradedClassifier(**settings)
    model.prepare(data)
    return model.network.settings["weights"]


def test_the_pieces_have_the_weights_that_the_docs_give(tmp_path):
    rows = cloud(300, 0)
    assert weights_for(Frames(rows)) == pytest.approx(DENSE)
    assert weights_for(Frames(cloud(2000, 0)), prototypes=90) == pytest.approx(DENSE | {"stray values": 0.18})
    sparse = {"cells": 0.2, "gaps": 1.2, "changes": 0.6, "disagreement": 0.6, "isolation": 5, "mixture": 1.5}
    assert weights_for(Frames(cloud(1000, 0).clip(lower=1.5))) == pytest.approx(sparse)
    unlabelled = {piece: weight / 3 for piece, weight in DENSE.items()} | {"remoteness": 6}
    assert weights_for(Frames(rows), contamination=0.05) == pytest.approx(unlabelled)
    labelled = Frames(rows.assign(kind=["normal"] * 290 + ["odd"] * 10), seen=["odd"])
    assert weights_for(labelled) == pytest.approx(DENSE | {"likeness": 6, "closeness": 12})
    connections(1).to_csv(tmp_path / "log.csv", index=False)
    assert weights_for(UserTable(train=tmp_path / "log.csv", entity="host"))["activity"] == 16
    of_windows = weights_for(UserTable(train=tmp_path / "log.csv", entity="host", window="5m"))
    assert of_windows["extremes"] == 24
    assert of_windows.keys().isdisjoint(["activity", "new values", "stray values", "residual", "ratio"])


def test_a_piece_is_weighed_by_its_name(ocad):
    keys = ["model=graded", "data.epoch_steps=2", "logger=none", "output_dir=run"]
    ocad("train", *keys, "model.pieces={mixtrue:0}").refused("model.pieces", "Did you mean mixture?")
    ocad("train", *keys, "model.pieces={cells:0,residual:0,new_values:3,isolation:1}").succeeded()
    expected = {piece: weight for piece, weight in DENSE.items() if piece not in ("cells", "residual")}
    assert Detector.load("run").scorer.network.settings["weights"] == pytest.approx(
        expected | {"new values": 3, "isolation": 1}
    )


@pytest.mark.parametrize("key", ["levels=4", "weights=[1,1,0,0]"])
def test_a_key_that_is_gone_is_unknown(ocad, key):
    ocad("train", "model=graded", f"model.{key}").refused(f"model.{key.partition('=')[0]} is not a setting")


@pytest.mark.parametrize(("rows", "least", "most"), [(100, 0, 0.2), (4000, 0.6, 1)])
def test_the_cell_classifier_counts_only_if_it_had_rows_enough_not_to_learn_them_by_heart(rows, least, most):
    generator = np.random.default_rng(0)
    table = pd.DataFrame(
        generator.normal(size=(rows, 4)) @ generator.normal(size=(4, 20)) + generator.normal(size=(rows, 20))
    )
    units = []
    for pieces in (None, {"cells": 1.55}):
        network = fit(GradedClassifier(pieces=pieces), Frames(table.add_prefix("x"))).detector.scorer.network
        units.append(network.spread[1, network.pieces.index("cells")])
    assert least <= units[1] / units[0] <= most


def test_in_a_wide_table_it_finds_a_few_values_that_do_not_go_with_the_rest():
    generator = np.random.default_rng(0)
    rows = generator.normal(size=(2500, 30)) @ generator.normal(size=(30, 300)) / 30**0.5
    rows += 0.3 * generator.normal(size=rows.shape)
    detector = AnomalyClassifier().fit(rows[:1500]).detector_
    new, is_wrong = rows[1500:], np.arange(1000) < 100
    new[is_wrong, :5] *= -1
    assert average_precision_score(is_wrong, detector.score(new)) > 0.7
    assert detector.predict(new[~is_wrong]).mean() < 1.6 * detector.fpr
