import csv
import re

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
    frame = pd.read_csv(tmp_path / name, sep="\t" if "tsv" in name else ",", float_precision="round_trip")
    assert frame.to_dict("list") == {"x": numbers, "'=y": ['a,"b"\t\nc', "'=1+1", "-5", "'@x", "-"]}


def test_an_output_keeps_its_link_and_its_permissions(tmp_path):
    (tmp_path / "real.csv").touch(0o600)
    (tmp_path / "link.csv").symlink_to("real.csv")
    with table_writer(tmp_path / "link.csv") as write:
        write(pa.record_batch({"x": [1]}))
    assert (tmp_path / "real.csv").read_text() == "x\n1\n"
    assert (tmp_path / "real.csv").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("name", ["a.csv", "a.tsv"])
@pytest.mark.parametrize("split_at", [",", ";", "\t"])
def test_no_separator_that_a_spreadsheet_may_take_starts_a_formula(name, split_at, tmp_path):
    hostile = ["a;=1+1", "a,=1+1", "a\t@SUM(1)", "a\n=1+1", 'a;"=1+1', "a; =1", "a;+A1", "a;-2 +3", "a;-;=1", ";=1;=2"]
    with table_writer(tmp_path / name) as write:
        write(pa.record_batch({"row": range(len(hostile)), "id": hostile}))
    with (tmp_path / name).open(newline="") as file:
        cells = [cell for row in csv.reader(file, delimiter=split_at) for cell in row]
    assert not [cell for cell in cells if re.match(r"\s*(=|@|[+-].)", cell)]


def test_harmless_text_with_separators_is_only_quoted(tmp_path):
    texts = ["1;-2;-3.5", "bot (compatible; +http://example.org)", "a,=b", "a;-"]
    with table_writer(tmp_path / "a.csv") as write:
        write(pa.record_batch({"id": texts}))
    assert (tmp_path / "a.csv").read_text().splitlines()[1:] == [f'"{text}"' for text in texts]
