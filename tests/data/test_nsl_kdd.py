import hashlib
from collections import Counter

import numpy as np
import pytest

from ocad.data import nsl_kdd
from ocad.data.nsl_kdd import TEST, TRAIN, NslKdd
from tests.making import QUICK
from tests.running import read_json, read_scores, run_main


def line(attack, size=1):
    return f"0,tcp,http,SF,{size},{'0,' * 36}{attack},21\n"


WHOLE = "".join(line("normal", size) for size in range(30)) + line("smurf")


def write(folder, train=WHOLE, test=WHOLE):
    folder.mkdir(exist_ok=True)
    (folder / TRAIN).write_text(train)
    (folder / TEST).write_text(test)
    return folder


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        (WHOLE[:-40], "line 31 has"),
        (WHOLE[:-3], "line 31 has an empty cell"),
        ("1,2,3\n" * 9, "has 3 columns, where NSL-KDD has 43"),
        (WHOLE + line("smurff"), "line 32 has the unknown attack 'smurff'"),
        (WHOLE + line("normal", "x"), "line 32, column src_bytes"),
    ],
    ids=["empty", "cut off", "cut at the end", "narrow", "unknown attack", "text"],
)
def test_a_bad_file_is_named_before_training(ocad, tmp_path, content, message):
    write(tmp_path / "data", test=content)
    ocad("train", "data=nsl_kdd", "data.root=data", "output_dir=run").refused(TEST, message)
    assert not (tmp_path / "run").exists()


def test_missing_files_are_named_with_their_folder(ocad):
    ocad("train", "data=nsl_kdd", "data.root=somewhere").refused(TRAIN, TEST, "somewhere", "make data")


def test_an_unknown_attack_can_be_given_a_group(ocad, tmp_path):
    write(tmp_path / "data", test=WHOLE + line("novel"))
    ocad("train", "data=nsl_kdd", "data.root=data", "data.relabel={novel:probe}", *QUICK, "output_dir=run").succeeded()
    assert read_scores("run/scores.csv").group.tolist()[-2:] == ["dos", "probe"]


@pytest.fixture
def server(tmp_path, mirror):
    write(tmp_path / "served")
    return mirror


def test_a_download_replaces_a_damaged_file(ocad, server, tmp_path, monkeypatch):
    monkeypatch.setattr(nsl_kdd, "CHECKSUMS", dict.fromkeys((TRAIN, TEST), hashlib.sha256(WHOLE.encode()).hexdigest()))
    write(tmp_path / "data", test="junk")
    ocad("train", "data=nsl_kdd", "data.root=data", "data.download=true", f"data.url={server}", *QUICK).succeeded()
    assert (tmp_path / "data" / TEST).read_text() == WHOLE


@pytest.mark.parametrize(
    ("path", "message"), [("", "does not match its published checksum"), ("/gone", "could not be downloaded")]
)
def test_a_bad_download_is_not_kept(ocad, server, tmp_path, path, message):
    ocad("train", "data=nsl_kdd", "data.root=data", "data.download=true", f"data.url={server}{path}").refused(message)
    assert not list((tmp_path / "data").iterdir())


def test_the_real_files_have_the_published_groups_and_122_features(real):
    data = NslKdd(root=str(real("nsl_kdd")))
    assert Counter(data.train.groups) == {"normal": 67_343, "dos": 45_927, "probe": 11_656, "u2r": 52, "r2l": 995}
    assert Counter(data.test.groups) == {"normal": 9_711, "dos": 7_460, "probe": 2_421, "u2r": 67, "r2l": 2_885}
    assert data.encoder.width == 122


@pytest.fixture(scope="module")
def runs(real, tmp_path_factory):
    folder = tmp_path_factory.mktemp("nsl_kdd")
    data = ["data=nsl_kdd", f"data.root={real('nsl_kdd')}"]
    run_main("train", "-m", *data, "seed=0,1,2", "logger=none", f"output_dir={folder}").succeeded()
    return [folder / f"seed-{seed}" for seed in range(3)]


def test_the_theory_classifier_reaches_its_figures(runs):
    metrics = [read_json(run / "metrics.json") for run in runs]
    assert np.mean([each["aupr"] for each in metrics]) >= 0.925
    assert np.mean([each["groups"]["dos"]["aupr"] for each in metrics]) >= 0.90
    assert np.mean([each["groups"]["probe"]["aupr"] for each in metrics]) >= 0.93


def test_copies_as_people_saved_them_get_the_same_scores(runs, real, ocad):
    expected, copies = read_scores(runs[0] / "scores.csv").score.to_numpy(), sorted(real("nsl_kdd_copies").iterdir())
    assert len(copies) == 9
    for copy in copies:
        outcome = ocad("score", f"detector={runs[0]}", f"input={copy}", "output=out.csv")
        if "integer_encoded" in copy.name:
            outcome.refused("encoded as integers")
            continue
        outcome.succeeded()
        scores = read_scores("out.csv").score
        rows = read_scores(copy).iloc[:, 0] if "pandas_index" in copy.name else slice(2000)
        assert len(scores) == 2000
        assert "kdd99" in copy.name or np.array_equal(scores, expected[rows]), copy.name


def test_the_papers_protocol_gives_its_random_row(real, ocad):
    ocad(
        "train", "experiment=zhou", f"data.root={real('nsl_kdd')}", *QUICK, "data.max_rows=99", "output_dir=run"
    ).succeeded()
    groups = read_json("run/metrics.json")["groups"]
    assert [round(groups[name]["prevalence"], 3) for name in ("dos", "probe", "u2r", "r2l")] == [
        0.431,
        0.197,
        0.007,
        0.218,
    ]
