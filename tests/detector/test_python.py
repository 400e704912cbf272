import json
import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from ocad import AnomalyClassifier, Detector, InputError
from tests.making import QUICK, connections, flows, scan, train_detector

FORMS = {
    "dicts": lambda frame: frame.to_dict("records"),
    "columns": lambda frame: frame.to_dict("list"),
    "polars": pl.from_pandas,
    "polars with categories": lambda frame: pl.from_pandas(frame).cast({"service": pl.Categorical}),
    "arrow": pa.Table.from_pandas,
}


@pytest.fixture(scope="module")
def graded():
    return train_detector(flows(1500), "graded")


def odd_rows():
    rows = flows(60, seed=1)
    rows.loc[0, "duration"], rows.loc[1, "service"], rows.loc[2, "bytes"], rows.loc[3, "service"] = (
        np.nan,
        "new",
        10**7,
        None,
    )
    return rows


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_rows_gives_the_same(detector, form):
    rows = odd_rows()
    pd.testing.assert_frame_equal(detector.explain(FORMS[form](rows), 2), detector.explain(rows, 2))
    assert detector.score(FORMS[form](rows)).tolist() == detector.score(rows).tolist()


def test_one_row_has_the_very_score_that_it_has_among_others(detector, graded):
    rows = odd_rows()
    for each in (detector, graded):
        together = each.score(pd.concat([rows, flows(2000)]))[: len(rows)]
        assert [each.score(row).item() for row in rows.to_dict("records")] == pytest.approx(together, rel=1e-6)
        assert each.score(rows.iloc[5]).item() == pytest.approx(together[5], rel=1e-6)


def test_a_missing_key_is_named_unless_training_had_gaps_there(detector):
    event = flows(1).drop(columns="duration").to_dict("records")[0]
    with pytest.raises(InputError, match="duration"):
        detector.score(event)
    rows = flows(300)
    with_gaps = train_detector(rows.assign(duration=rows.duration.where(rows.secure == 1)))
    assert with_gaps.score(event) == with_gaps.score(event | {"duration": None})
    assert len(detector.score([])) == len(detector.explain(flows(0))) == 0


def test_the_classifier_fits_polars_as_it_fits_pandas():
    rows = flows(300)
    scores = [AnomalyClassifier().fit(table).score_samples(table) for table in (rows, pl.from_pandas(rows))]
    np.testing.assert_array_equal(*scores)


def test_python_gives_what_the_command_writes(ocad, detector_file, windows_file):
    log = pd.concat([connections(1, seed=1), scan("10.0.0.3", 1_699_999_500)])
    for file, rows in ((detector_file, odd_rows()), (windows_file, log)):
        rows.to_csv("rows.csv", index=False)
        ocad("score", f"detector={file}", "input=rows.csv", "explain=2", "output=out.parquet").succeeded()
        written, detector = pd.read_parquet("out.parquet"), Detector.load(file)
        assert written.reason_1.notna().any()
        pd.testing.assert_frame_equal(
            pd.concat(detector.score_file("rows.csv", explain=2)), written, check_index_type=False
        )
        pd.testing.assert_frame_equal(detector.explain(rows, 2), written, check_index_type=False)


def test_a_detector_is_pickled_and_shared_by_threads(detector, graded):
    parts = [odd_rows().sample(frac=1, random_state=seed) for seed in range(12)]
    for each in (detector, graded):
        with ThreadPoolExecutor(4) as pool:
            results = list(pool.map(pickle.loads(pickle.dumps(each)).explain, parts))
        for part, result in zip(parts, results, strict=True):
            pd.testing.assert_frame_equal(result, each.explain(part))


def test_inspect_shows_what_a_file_holds_and_shares_it_without_paths(ocad):
    flows(500).to_csv("secret.csv", index=False)
    ocad("train", "data=table", "data.train=secret.csv", "model=graded", *QUICK, "output_dir=run").succeeded()
    found = json.loads(ocad("inspect", "detector=run", "json=true").succeeded().out)
    assert {each["name"]: each["role"] for each in found["columns"]}["host"] == "address"
    assert (found["model"], found["calibration_rows"], found["lowest_fpr"]) == ("GradedClassifier", 200, 1 / 201)
    assert (found["training_rows"]["prototypes"], list(found["thresholds"])) == (300, ["0.1", "0.05", "0.01"])
    assert found["paths"] == {"train": str(Path("secret.csv").resolve())}
    assert "Paths in the file: none" in ocad("inspect", "detector=run", "share=copy.safetensors").succeeded().out
    assert b"secret" not in Path("copy.safetensors").read_bytes()
    pd.testing.assert_frame_equal(*(Detector.load(path).explain(odd_rows()) for path in ("run", "copy.safetensors")))
    ocad("inspect", "detector=run", "share=copy.safetensors").refused("exists")
