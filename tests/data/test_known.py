"""`data.known`, and the weight of known anomalies beside synthetic ones."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import average_precision_score

from ocad import InputError
from ocad.data import Kitsune, NslKdd, UserTable, Wdbc
from ocad.data.base.batches import SEEN, SYNTHETIC
from ocad.models import TheoryClassifier
from ocad.models.shallow import Svm
from ocad.runs.folder import RunFolder
from ocad.training import Loop, fit
from tests.making import QUICK, Frames, flows, labelled_flows, pairs
from tests.running import ROOT, read_json, read_scores


def trained_on(data):
    return len(data.fitting[1]) + len(data.prepared_set.validation[1])


def test_training_rows_that_have_anomalies_give_the_known_ones_and_the_test_rows_stay():
    data = Frames(labelled_flows(), labelled_flows(seed=1), known=10, seen=["long"])
    assert (trained_on(data), data.seen_groups, len(data.test)) == (10, ("long",), 480)
    assert data.prepared_set.anomalies.unseen.anomaly_groups == ["heavy"]


def test_the_seed_chooses_them_and_more_known_ones_include_the_fewer():
    def chosen(known, seed):
        return set(
            Frames(labelled_flows(), known=known, seen=["known"], seed=seed).prepared_set.anomalies.seen.rows.index
        )

    assert chosen(5, 0) < chosen(20, 0) != chosen(20, 1)


@pytest.mark.parametrize(("known", "taken"), [(10, 10), (1000, 106)])
def test_otherwise_they_leave_the_test_rows_of_which_they_take_half_at_most(known, taken):
    data, whole = Wdbc(known=known, seen=["known"]), Wdbc().test
    moved = data.prepared_set.anomalies.seen.rows.index
    assert trained_on(data) == len(moved) == taken
    assert sorted([*moved, *data.test.rows.index]) == list(whole.rows.index)
    assert torch.equal(data.fitting[0], Wdbc().fitting[0])


def test_with_nothing_seen_they_only_measure_and_with_none_known_nothing_is_seen():
    data = Wdbc(known=10)
    assert (trained_on(data), len(data.prepared_set.development[1].features)) == (0, 10)
    none = Frames(labelled_flows(), known=0, seen=["long"], anomaly_ratio=None)
    assert (trained_on(none), none.synthetic_ratio) == (0, 1)


@pytest.mark.parametrize("seen", [["known"], ["heavy"]])
@pytest.mark.parametrize("has_test_file", [False, True])
def test_a_users_table_gives_them_and_none_is_tested_on(seen, has_test_file):
    sources = {"train": flows(400), "test": labelled_flows(seed=1)} if has_test_file else {"train": labelled_flows()}
    data = UserTable(**sources, label="kind", known=6, seen=seen)
    known = data.prepared_set.anomalies.seen.rows
    assert trained_on(data) == 6
    assert known.table is data.test.rows.table or has_test_file
    assert not set(known.index) & set(data.test.rows.index)


def test_nsl_kdd_gives_them_from_its_training_file(real):
    data = NslKdd(root=real("nsl_kdd"), known=10, seen=["probe"])
    assert (trained_on(data), data.seen_groups, len(data.test)) == (10, ("probe",), 22_544)


def test_a_capture_gives_its_first_attack_rows(real):
    keys = {"root": real("kitsune_sample"), "train_rows": 1391}
    data, whole = Kitsune(**keys, known=10, seen=["known"]), Kitsune(**keys).test
    assert list(data.prepared_set.anomalies.seen.rows.index) == list(whole.rows.index[whole.is_anomaly][:10])
    assert data.test.is_anomaly.sum() == 1895


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"seen": ["known"]}, "needs data.known"),
        ({"known": 3, "seen": ["lung"]}, "Did you mean long"),
        ({"known": 3, "train": flows(100)}, "needs labelled anomalies"),
    ],
)
def test_what_cannot_be_known_is_refused(keys, message):
    with pytest.raises(InputError, match=message):
        Frames(**{"train": labelled_flows()} | keys).check()


@pytest.mark.parametrize(("weight", "expected"), [(0.5, 0.5), (0.2, 0.2), (None, 9 / (9 + 260))])
def test_known_anomalies_get_their_weight_of_their_class(weight, expected):
    data = Frames(labelled_flows(), known=10, seen=["known"], batch_size=16)
    TheoryClassifier(known_weight=weight).instruct(data)
    batches = list(data.train_dataloader())
    _, _, shares, origins = map(torch.cat, zip(*batches, strict=True))
    means = [float(shares[kind].sum()) / len(batches) for kind in (origins >= 0, origins == SEEN, origins == SYNTHETIC)]
    assert means == pytest.approx([1, expected, 1 - expected])
    assert all(batch.counts()[1] for batch in batches) == (weight is not None)


def test_without_known_anomalies_their_weight_changes_nothing():
    def scores(weight):
        model = TheoryClassifier(width=16, known_weight=weight)
        return fit(model, Frames(flows(300)), Loop(max_epochs=3)).detector.score(flows(20, seed=1))

    np.testing.assert_array_equal(scores(None), scores(0.9))


@pytest.mark.parametrize("kind", [TheoryClassifier, Svm])
def test_with_their_weight_a_few_known_anomalies_are_learnt_beside_synthetic_rows(kind):
    """They lie in a corner of the normal rows, where synthetic rows teach nothing."""

    def table(seed):
        corner = pairs(4000, seed + 1).query("leader < 0.1 and other < 0.2")[:50]
        return pd.concat([pairs(1000, seed).assign(kind="normal"), corner.assign(kind="corner")])

    def precision(weight):
        data = Frames(table(0), known=10, seen=["known"], anomaly_ratio=1, batch_size=128)
        model = kind(known_weight=weight, **{"width": 64} if kind is TheoryClassifier else {})
        test = table(2)
        return average_precision_score(
            test.kind == "corner", fit(model, data, Loop(max_epochs=40)).detector.score(test)
        )

    assert precision(0.5) > precision(None) + 0.2


def test_a_sampler_that_names_seen_gets_them_and_needs_them_unless_it_has_a_default():
    def near_known(encoder, count, generator, seen):
        return seen[torch.arange(count) % len(seen)]

    def either(encoder, count, generator, seen=None):
        return torch.full((count, encoder.width), float(len(seen)))

    data, generator = Wdbc(known=10, seen=["known"], sampler=near_known), torch.Generator()
    assert torch.equal(data.draw(9, generator), data.fitting[1])
    assert not Wdbc(sampler=either).draw(2, generator).any()
    with pytest.raises(InputError, match="near_known needs known anomalies"):
        Wdbc(sampler=near_known).draw(2, generator)


def test_the_preset_reports_seen_and_unseen_apart_and_evaluation_agrees(ocad):
    labelled_flows().to_csv("a.csv", index=False)
    keys = ["data=table", "data.train=a.csv", "data.label=kind", "data.seen=[long],[heavy]", "data.known=5", "seed=0"]
    out = ocad("train", "experiment=bridging", *keys, *QUICK, "output_dir=sweep").succeeded().out
    assert "unseen AUPR" in out
    table = pd.read_csv("sweep/summary.csv")
    assert sorted(zip(table["data.seen"], table["data.anomaly_ratio"], strict=True)) == [
        *(("[heavy]", 0), ("[heavy]", 1), ("[long]", 0), ("[long]", 1))
    ]
    assert list(pd.read_csv("sweep/comparison.csv").data_sets) == [2, 2]  # unseen rows differ with what is seen
    run = next(Path("sweep").glob("*long*ratio-1*"))
    scores, metrics = read_scores(run / "scores.csv"), read_json(run / "metrics.json")
    for name, left_out in (("seen_aupr", "heavy"), ("unseen_aupr", "long")):
        rows = scores[scores.group != left_out]
        assert metrics[name] == pytest.approx(average_precision_score(rows.label, rows.score), abs=1e-6)
    ocad("evaluate", f"detector='{run}'", "output_dir=again").succeeded()
    assert read_json("again/metrics.json")["unseen_aupr"] == metrics["unseen_aupr"]


def test_a_run_says_if_it_has_fewer_or_does_not_train_on_them(ocad):
    said = ocad("train", "data.known=500", *QUICK, "output_dir=run").succeeded().err
    assert "which is 106" in said
    assert "data.seen=[known]" in said
    ocad("evaluate", "detector=run", "output_dir=again").succeeded()
    assert read_json("again/metrics.json")["anomalies"] == 106


def test_evaluation_leaves_known_anomalies_out_of_their_own_file_and_of_no_other(ocad):
    flows(300).to_csv("normal.csv", index=False)
    for seed, name in enumerate(("test.csv", "later.csv"), 1):
        labelled_flows(seed=seed).to_csv(name, index=False)
    keys = ["data=table", "data.train=normal.csv", "data.test=test.csv", "data.label=kind", "model=theory"]
    ocad("train", *keys, "data.known=10", "data.seen=[long]", *QUICK, "output_dir=run").succeeded()
    for name, anomalies in (("test", 70), ("later", 80)):
        ocad("evaluate", "detector=run", f"data.test=./{name}.csv", f"output_dir={name}").succeeded()
        assert read_json(f"{name}/metrics.json")["anomalies"] == anomalies


def test_copies_of_a_known_anomaly_among_the_test_rows_are_counted():
    test = labelled_flows(seed=1).iloc[[*range(100), *[400] * 30]]
    data = UserTable(train=flows(300), test=test, label="kind", known=10, seen=["known"])
    assert "20 of the 120 test rows are duplicates of known anomalies." in data.remarks()


def test_a_stored_run_is_the_same_as_todays_unless_it_had_both_kinds_of_anomaly(tmp_path):
    folder = RunFolder(Path(shutil.copytree(ROOT / "tests/fixtures/format2/run", tmp_path / "run")))
    assert folder.config()["model"]["known_weight"] == 0.5
    path = folder.path / "config.yaml"
    path.write_text(path.read_text().replace("seen: []", "seen: [dos]"))
    assert folder.config()["model"]["known_weight"] is None
