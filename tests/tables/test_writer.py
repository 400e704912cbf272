import pandas as pd
import pyarrow as pa
import pytest

from ocad.tables.writer import table_writer


@pytest.mark.parametrize("name", ["a.csv", "a.tsv", "a.csv.gz"])
def test_numbers_read_back_exactly_and_text_stays_text(name, tmp_path):
    numbers, words = [0.1 + 0.2, 1e-300, -1 / 3, 5.0, 6.0], ['a,"b"\t\nc', "=1+1", "-5", "@x", "-"]
    with table_writer(tmp_path / name) as write:
        for part in (slice(2), slice(2, 2), slice(2, 5)):
            write(
                pa.record_batch({"x": pa.array(numbers[part], pa.float64()), "=y": pa.array(words[part], pa.string())})
            )
    frame = pd.read_csv(tmp_path / name, sep="\t" if "tsv" in name else ",")
    assert frame.to_dict("list") == {"x": numbers, "'=y": ['a,"b"\t\nc', "'=1+1", "-5", "'@x", "-"]}
