"""Records that each have their own keys, with lists of objects and vectors in them."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ocad import Detector, InputError
from ocad.tables import ReadOptions, read_chunks
from ocad.tables.formats import parquet
from tests.making import FUZZED, read_frame
from tests.running import read_scores
from tests.tables.making import TRAIN, as_lines, cells, fitted, saved

_VALUES = {
    "bytes": st.integers(0, 999),
    "error": st.sampled_from(["denied", "slow"]),
    "version": st.sampled_from(["1", "$LATEST"]),
    "who": st.fixed_dictionaries({}, optional={"name": st.just("ana"), "age": st.none() | st.integers(0, 9)}),
    "ports": st.lists(st.integers(1, 9), max_size=2),
    "items": st.lists(st.fixed_dictionaries({"price": st.integers(1, 9)}), max_size=2),
    "body": st.sampled_from(["plain", '{"inner": 1}']),
}
_ANY_JSON = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.text('a1.[]{}",\ud800', max_size=5),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["a", "a.0", "a.b", "name", "value", "", "__REALTIME_TIMESTAMP"]), inner)
    ),
    max_leaves=20,
)


def calls(count, seed=0):
    """Each kind of call has keys of its own, and only the last few fail."""
    generator, records = np.random.default_rng(seed), []
    for row in range(count):
        record = {"action": "get" if row < count // 2 else "put", "took": int(generator.integers(80, 120))}
        own = {"object": {"size": int(generator.integers(1, 50)), "class": "cold" if row % 3 else "warm"}}
        records.append(record | (own if record["action"] == "put" else {"cache": bool(row % 2)}))
        records[-1] |= {"errorCode": "Throttled"} if row >= count - 4 else {}
    return records


def in_files(folder, records, cuts):
    Path(folder).mkdir(exist_ok=True)
    for number, (start, end) in enumerate(zip([0, *cuts], [*cuts, len(records)], strict=True)):
        Path(folder, f"{number}.json").write_text(json.dumps({"Records": records[start:end]}))
    return folder


@given(st.lists(st.fixed_dictionaries({"n": st.integers(0, 9)}, optional=_VALUES), min_size=2), st.data())
def test_any_split_into_files_gives_the_same_table(tmp_path_factory, records, data):
    cuts = sorted(data.draw(st.sets(st.integers(1, len(records) - 1), min_size=1)))
    whole, split = (read_frame(in_files(tmp_path_factory.mktemp("json"), records, each)) for each in ([], cuts))
    pd.testing.assert_frame_equal(split, whole)


def test_training_and_scoring_do_not_depend_on_the_split(ocad):
    later = [{"action": "get", "took": 100}, *calls(40, seed=1)]
    for name, cuts in (("whole", []), ("split", [1, 30, 200])):
        ocad("train", *TRAIN, f"data.train={in_files(name, calls(400), cuts)}", f"output_dir={name}.run").succeeded()
        keys = [f"input={in_files(f'{name}.later', later, cuts[:2])}", "keep=[errorCode]", f"output={name}.csv"]
        ocad("score", f"detector={name}.run", *keys).succeeded()
    assert {"errorCode", "object.size", "cache"} <= set(Detector.load("split.run").encoder.names)
    whole, split = (
        read_scores(f"{name}.csv").drop(columns=["source", "line"], errors="ignore") for name in ("whole", "split")
    )
    pd.testing.assert_frame_equal(split, whole)
    assert split.errorCode.count() == 4
    Path("other.json").write_text(as_lines([{"colour": "red", "cache": True}]))
    ocad("score", "detector=split.run", "input=other.json").refused("lacks", "action")


def test_rare_keys_are_left_out_only_among_many(tmp_path, caplog):
    records = [{"n": row, "usual": "a"} | ({"error": "x"} if row == 999 else {}) for row in range(1000)]
    assert list(read_frame(saved(tmp_path, as_lines(records)))) == ["n", "usual", "error"]
    path = saved(tmp_path, as_lines(each | {"tags": {f"k{row // 2}": 1}} for row, each in enumerate(records)))
    assert list(read_frame(path)) == ["n", "usual"]
    assert "Left out 501 key(s)" in caplog.text
    assert list(read_frame(path, named=("error",))) == ["n", "usual", "error"]


def test_a_key_that_most_records_lack_may_hold_anything(tmp_path, caplog):
    records = [{"took": row % 7} | ({"version": row} if row % 5 == 0 else {}) for row in range(300)]
    detector = fitted(records, numeric=["version"])
    (found,) = detector.score_file(saved(tmp_path, as_lines([{"took": 1, "version": "$LATEST"}, {"took": 1}])))
    assert found.score[0] == found.score[1]
    assert "Key version, which most records lack" in caplog.text
    with pytest.raises(InputError, match="column took: 'long'"):
        list(detector.score_file(saved(tmp_path, as_lines([{"took": "long"}]))))
    assert read_frame(saved(tmp_path, as_lines([*records, {"version": "$LATEST"}]))).version.iloc[-1] == "$LATEST"


def test_a_stray_word_in_a_measurement_is_still_named(tmp_path):
    with pytest.raises(InputError, match="line 51, column took: 'oops'"):
        read_frame(saved(tmp_path, as_lines([*({"took": row} for row in range(50)), {"took": "oops"}])))


def test_the_items_of_a_list_share_its_columns_in_any_order(tmp_path):
    items = [{"do": "get", "ok": True, "size": 5}, {"do": "delete", "ok": False, "size": -70}]
    tags = [{"Name": "team", "Value": "ops"}]
    rows = cells(saved(tmp_path, as_lines({"n": 1, "a": each, "tags": tags} for each in (items, items[::-1]))))
    merged = {"a.do": "delete,get", "a.ok": "0.5", "a.size": "5", "a.lowest.size": "-70", "a.n_items": "2"}
    assert rows == [{"n": "1"} | merged | {"tags.team": "ops", "tags.n_items": "1"}] * 2


def saved_as(way, frame, path):
    if way == "json":
        path.write_text(as_lines(frame.to_dict("records")))
    elif way == "parquet":
        frame.to_parquet(path)
    else:
        frame.assign(x=frame.x.map(json.dumps if way == "csv" else np.array)).to_csv(path, index=False)
    return path


@pytest.mark.parametrize("way", ["json", "parquet", "csv"])
def test_a_list_of_objects_is_learnt_from_in_any_format(ocad, tmp_path, way):
    def grants(actions):
        return pd.DataFrame({"size": np.arange(len(actions)) % 7, "x": [[{"action": each}] for each in actions]})

    train, later = grants(["get", "put", "list"] * 100), grants(["get", "put", "delete"])
    ocad("train", *TRAIN, f"data.train={saved_as(way, train, tmp_path / 'train')}", "output_dir=run").succeeded()
    detector = Detector.load("run").with_fpr(0.01)  # at 5%, the oddest of the 21 kinds of row is due an alert
    (found,) = detector.score_file(saved_as(way, later, tmp_path / "later"), explain=1)
    assert (found.anomaly.tolist(), found.reason_1[2]) == ([0, 0, 1], "x.action")
    assert detector.score(later).tolist() == detector.score(later.to_dict("records")).tolist() == found.score.tolist()


@pytest.mark.parametrize("way", ["json", "parquet", "csv", "as numpy prints"])
def test_a_column_of_vectors_scores_as_its_numbers_do(ocad, tmp_path, way):
    matrix = np.random.default_rng(0).normal(size=(200, 20)).round(3)
    path = saved_as(way, pd.DataFrame({"kind": "a", "x": matrix.tolist()}), tmp_path / "rows")
    assert "vector: x (20)" in ocad("train", *TRAIN, f"data.train={path}", "output_dir=run").succeeded().out
    detector = Detector.load("run")
    (found,) = detector.score_file(path)
    assert detector.encoder.names == ["kind", *(f"x.{position}" for position in range(20))]
    assert found.score.tolist() == detector.score(pd.DataFrame(matrix).add_prefix("x.").assign(kind="a")).tolist()
    with pytest.raises(InputError, match=r"row 0, column x: .* is not a list of 20 number"):
        detector.score({"kind": "a", "x": [1, 2]})


@given(st.integers(2, 12).flatmap(lambda n: st.lists(st.tuples(*[st.floats(allow_nan=False)] * n), min_size=2)))
def test_any_vectors_read_back(tmp_path, rows):
    np.save(tmp_path / "a.npy", np.array(rows, ">f8"))
    for path in (saved(tmp_path, as_lines({"x": row} for row in rows)), tmp_path / "a.npy"):
        assert list(read_frame(path).itertuples(index=False, name=None)) == rows


def test_a_parquet_file_of_vectors_is_read_in_pieces(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "CHUNK_CELLS", 1000)
    pd.DataFrame({"x": np.ones((30, 100)).tolist()}).to_parquet(tmp_path / "a")
    assert list(map(len, read_chunks([tmp_path / "a"], ReadOptions()))) == [10, 10, 10]


def test_lists_of_differing_lengths_give_their_range_and_their_length(tmp_path):
    frame = read_frame(saved(tmp_path, as_lines({"x": each} for each in ([80, 443], [22], [9, None, -1]))))
    assert frame.to_dict("list") == {"x.lowest": [80, 22, -1], "x.highest": [443, 22, 9], "x.n_items": [2, 1, 3]}


@pytest.mark.parametrize(
    "item",
    [
        {"name": "DB_PASSWORD", "value": "hunter22", "type": "PLAINTEXT"},
        {"ParameterKey": "DbPassword", "ParameterValue": "hunter22"},
        {"key": "Authorization", "value": "hunter22", "enabled": True},
    ],
)
def test_a_secret_in_a_list_keeps_its_name_and_is_masked(tmp_path, item):
    records = [{"n": row % 9, "env": [{"name": "MODE", "value": "a", "type": "x"}, item]} for row in range(60)]
    fitted(records).save(tmp_path / "detector")
    assert b"hunter22" not in (tmp_path / "detector").read_bytes()


def test_a_lone_object_in_a_later_file_is_a_record_like_the_first_ones(tmp_path, caplog):
    orders = [{"order": number, "items": [{"a": 1, "b": 2}] * 3} for number in range(3)]
    for name, part in (("1", orders[:2]), ("2", orders[2:])):
        (tmp_path / name).write_text(as_lines(part))
    assert read_frame(tmp_path).order.tolist() == [0, 1, 2]
    assert (len(read_frame(tmp_path / "2")), len(read_frame(tmp_path / "2", records="."))) == (3, 1)
    assert "its rows are the list items, without order. If each object is one row, pass records=." in caplog.text


def test_feedback_finds_records_with_vectors_and_without_their_optional_keys(ocad):
    vectors = np.random.default_rng(0).normal(size=(200, 2)).round(2).tolist()
    Path("train").write_text(as_lines({"x": x} | dict.fromkeys("abcd"[: row % 5], 1) for row, x in enumerate(vectors)))
    Path("later").write_text(as_lines({"x": [9, row]} for row in range(3)))
    ocad("train", *TRAIN, "data.train=train", "output_dir=run").succeeded()
    ocad("score", "detector=run", "input=later", "top=2", "output=alerts.csv").succeeded()
    read_scores("alerts.csv").assign(verdict=True).to_csv("judged.csv", index=False)
    again = ocad("train", *TRAIN, "data.train=train", "data.feedback=judged.csv", "output_dir=again").succeeded()
    assert "2 true alert(s)" in again.err


def test_a_numpy_file_has_its_fields_names_or_says_what_is_wrong(tmp_path):
    np.save(path := tmp_path / "a.npy", np.array([(1.5, "a")], [("size", "f8"), ("name", "U1")]))
    assert read_frame(path).to_dict("list") == {"size": [1.5], "name": ["a"]}
    for array, message in (
        (np.ones((2, 2, 2)), "shape"),
        (np.array([{}]), "Python objects"),
        (np.ones(3) * 1j, "real"),
    ):
        np.save(path, array)
        with pytest.raises(InputError, match=message):
            read_frame(path)


def test_the_journals_bytes_are_its_text(tmp_path):
    (row,) = cells(saved(tmp_path, as_lines([{"__REALTIME_TIMESTAMP": "1", "MESSAGE": list("café\r".encode())}])))
    assert row["MESSAGE"] == "café\r"


@pytest.mark.fuzz
@settings(max_examples=FUZZED)
@given(st.lists(st.fixed_dictionaries({"a": _ANY_JSON}, optional={"b": _ANY_JSON}), min_size=1, max_size=4))
def test_any_json_gives_rows_or_a_message(tmp_path, records):
    try:
        outcome = len(read_frame(saved(tmp_path, as_lines(records))))
    except InputError as error:
        outcome = "table" in str(error)
    assert outcome


def test_cloudtrail_trains_on_some_files_and_scores_the_others(ocad, real):
    files = sorted(map(str, real("logs/cloudtrail").iterdir()))
    lines = ocad("train", *TRAIN, f"data.train=[{','.join(files[::2])}]", "output_dir=run").succeeded()
    detector = Detector.load("run")
    assert "errorCode" in detector.encoder.names
    assert len(detector.encoder.names) < 100
    assert detector.time_column == "eventTime"
    assert len((lines.out + lines.err).splitlines()) <= 25
    together = pd.concat(detector.score_file(files))
    apart = pd.concat(part for file in files for part in detector.score_file(file))
    assert len(together) == 2900
    np.testing.assert_allclose(apart.score, together.score, rtol=1e-4)
