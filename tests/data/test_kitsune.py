import gzip

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from ocad import InputError
from ocad.data.kitsune import Kitsune
from ocad.models.theory import TheoryClassifier
from ocad.training import fit
from tests.making import QUICK

LABELS = np.array([0] * 10 + [1] + [0] * 29 + [1, 0, 1, 1, 0] * 4)
LAYOUTS = {
    "kaggle mirai": ("mirai", "Mirai Botnet/Mirai_dataset.csv", "Mirai Botnet/mirai_labels.csv"),
    "kaggle": ("syn_dos", "SYN DoS/SYN_DoS_dataset.csv", "SYN DoS/SYN_DoS_labels.csv"),
    "uci": ("os_scan", "os_scan/OS Scan_dataset.csv.gz", "os_scan/OS Scan_labels.csv.gz"),
    "unzipped": ("arp_mitm", "ARP MitM/ARP_MitM_dataset.csv/ARP_MitM_dataset.csv", "ARP MitM/ARP_MitM_labels.csv"),
}


def write(root, layout, change_features=bytes, change_labels=bytes):
    """Each row's first feature is its label, so that a shift shows."""
    attack, *names = LAYOUTS[layout]
    rows = np.random.default_rng(0).random((len(LABELS), 115))
    rows[:, 0] = LABELS
    features = [",".join(f"{value:.18e}" for value in row) + "\n" for row in rows]
    labels = '"","x"\n' + "".join(f'"{number}",{label}\n' for number, label in enumerate(LABELS, 1))
    if attack == "mirai":
        features, labels = [f"{number},{row}" for number, row in enumerate(features)], "\r\n".join(map(str, LABELS))
    for name, content, change in zip(names, ("".join(features), labels), (change_features, change_labels), strict=True):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(change(gzip.compress(content.encode()) if name.endswith("gz") else content.encode()))
    return ["data=kitsune", f"data.root={root}", f"data.attack={attack}", "data.train_rows=40"]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_labels_stay_with_their_rows(layout, tmp_path):
    write(tmp_path, layout)
    data = Kitsune(root=str(tmp_path), attack=LAYOUTS[layout][0], train_rows=40)
    for part, labels in ((data.train, LABELS[:40]), (data.test, LABELS[40:])):
        assert part.rows.whole().numbers("MI_dir_L5_weight").tolist() == part.is_anomaly.tolist() == labels.tolist()


@pytest.mark.usefixtures("pictures")
def test_a_run_reports_attacks_in_the_prefix_and_plots_scores_over_time(ocad, tmp_path):
    outcome = ocad("train", *write(tmp_path / "data", "uci"), *QUICK, "output_dir=run").succeeded()
    assert "1 attack rows lie in the training prefix, the first at row 10" in outcome.err
    assert (tmp_path / "run/score_timeline.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("layout", "damage", "message"),
    [
        ("kaggle", {"change_features": lambda data: data[:-500]}, "line 60 has"),
        ("kaggle", {"change_labels": lambda data: data[:-7]}, "has 59 labels"),
        ("kaggle mirai", {"change_labels": lambda data: data[3:]}, "has 59 labels"),
        ("kaggle", {"change_features": lambda data: data.replace(b"\n", b",0.5\n")}, "has 116 columns"),
        ("uci", {"change_features": lambda data: data[:-500]}, "gzip file that is cut off"),
        ("uci", {"change_features": lambda data: data[:900] + bytes(50) + data[950:]}, "damaged"),
    ],
)
def test_a_bad_file_is_refused_every_time_until_it_is_mended(tmp_path, layout, damage, message):
    keys = {"root": str(tmp_path), "attack": LAYOUTS[layout][0], "train_rows": 40}
    write(tmp_path, layout, **damage)
    for _ in range(2):
        with pytest.raises(InputError, match=message):
            Kitsune(**keys).check()
    write(tmp_path, layout)
    assert len(Kitsune(**keys).test) == 20


def test_missing_files_and_a_prefix_past_the_end_are_named(ocad, tmp_path):
    arguments = write(tmp_path / "data", "uci")
    ocad("train", *arguments[:3]).refused("data.train_rows=1000000", "has 60 rows")
    ocad("train", *arguments[:2], "data.attack=fuzzing").refused("Fuzzing_dataset.csv", "UCI")


def test_the_os_scan_sample_has_its_attacks(real):
    test = Kitsune(root=str(real("kitsune_sample")), attack="os_scan", train_rows=1195).test
    assert (len(test), test.is_anomaly.sum()) == (2796, 1024)


@pytest.mark.parametrize("seed", range(3))
def test_the_theory_classifier_finds_mirai(real, seed):
    data = Kitsune(root=str(real("kitsune_sample")), attack="mirai", train_rows=1391, seed=seed)
    scores = fit(TheoryClassifier(), data).detector.score(data.test.rows.whole().batch.to_pandas())
    assert roc_auc_score(data.test.is_anomaly, scores) >= 0.92
