import bz2
import csv
import gzip
import io
import json
import lzma
import re
import subprocess
import sys
import zipfile
from datetime import timedelta

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.io import savemat

from ocad import InputError
from ocad.tables import ReadOptions, Role, find_files, read_chunks, text
from tests.making import read_frame
from tests.tables.making import saved

TABLE = pd.DataFrame(
    {"size": [1.5, 2000.25, np.nan, -4.0], "name": ["café", "b, c", "d", "e"], "count": [1.0, 2, 3, 4]}
)
CLEAN = 'size,name,count\n1.5,café,1\n2000.25,"b, c",2\n,d,3\n-4,e,4\n'
GERMAN = "size;name;count\n1,5;café;1\n2.000,25;b, c;2\n;d;3\n-4;e;4\n"
TABS = TABLE.to_csv(sep="\t", index=False)
RECORDS = [{key: value for key, value in row.items() if value == value} for row in TABLE.to_dict("records")]
ARFF = "% note\n@RELATION t\n@attribute size real\n@attribute 'name' string\n@attribute count numeric\n@data\n"
ZEEK = "#separator \\x09\n#unset_field\t-\n#fields\tsize\tname\tcount\n#types\tdouble\tstring\tcount\n"


def zipped(**members):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content)
    return buffer.getvalue()


SAVED = {
    "clean": CLEAN.encode(),
    "no last newline": CLEAN.strip().encode(),
    "crlf": CLEAN.replace("\n", "\r\n").encode(),
    "cr": CLEAN.replace("\n", "\r").encode(),
    "doubled cr": CLEAN.replace("\n", "\r\r\n").encode(),
    "dos end mark": CLEAN.encode() + b"\x1a",
    **{encoding: CLEAN.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252")},
    "gzip": gzip.compress(CLEAN.encode(), mtime=0),
    "bzip2": bz2.compress(CLEAN.encode(), 1),
    "xz": lzma.compress(CLEAN.encode()),
    "zstd": pa.compress(CLEAN.encode(), "zstd", asbytes=True),
    "zip": zipped(**{"a/table.csv": CLEAN, "__MACOSX/._table.csv": "x"}),
    "joined": CLEAN.replace("\n,d", "\nsize,name,count\n,d").encode(),
    "comment": CLEAN.replace("\n,d", "\n# restarted\n,d").encode(),
    "nfdump's footer": f"{CLEAN}Summary\nflows,bytes,packets\n4,5,6\n".encode(),
    "psql's footer": f"{CLEAN}(4 rows)\n\n".encode(),
    "money": CLEAN.replace("1.5", "$1.50").replace("2000.25", '"$2,000.25"').replace("-4", "($4)").encode(),
    "units": GERMAN.replace(";1\n", ";1 ms\n").replace(";2\n", ";2ms\n").replace(";3\n", ";3 ms\n").encode(),
    "hexadecimal": CLEAN.replace("e,4", "e,0x0004").encode(),
    "json array": json.dumps(RECORDS, indent=1).encode(),
    "json after a comment": "\n".join(["// exported", *map(json.dumps, RECORDS)]).encode(),
    "arff's freedoms": f"{ARFF}1.5\t\"café\"\t1 % a note\n2000.25 'b\\, c' 2\n?,d,3, {{5}}\n-4,'e',4\n".encode(),
    "zeek, indented": f"\t{ZEEK}1.5\tcaf\\xc3\\xa9\t1\n2000.25\tb\\x2c c\t2\n-\td\t3\n-4\te\t4\n".encode(),
    "decimal commas": GERMAN.encode(),
    "excel's hint": f"sep=;\n{GERMAN}".encode(),
    "tabs": TABS.encode(),
    "pipes": TABLE.to_csv(sep="|", index=False).encode(),
    "aligned": b'size    name   count\n 1.5  caf\xc3\xa9  1\n2000.25 "b, c" 2\n NA d  3\n-4 e 4 \n',
    "all quoted": TABLE.to_csv(index=False, quoting=csv.QUOTE_ALL).encode(),
    "padded": 'size , name , count\n 1.5 , café,1\n2000.25, "b, c", 2\n ,d,3\n-4,e,4\n'.encode(),
    "titles": f"Monthly report\nMade on 2024-01-31,,\n\n{CLEAN}".encode(),
    "ruled": CLEAN.replace("count\n", "count\n---,,-\n").encode(),
    "blank rows": CLEAN.replace("\n", "\n\n,,\n  \n").encode(),
    "thousands": CLEAN.replace("2000.25", '"2,000.25"').encode(),
    "spelt gap and minus": CLEAN.replace(",d", "N/A,d").replace("-4", "\u22124").encode(),
    "json lines": "\n".join(map(json.dumps, RECORDS)).encode(),
    "arff": f"{ARFF}1.5,café,1\n2000.25, 'b, c',2\n% more\n?,d,3\n-4,e,4\n".encode(),
    "zeek": f"{ZEEK}1.5\tcafé\t1\n2000.25\tb, c\t2\n-\td\t3\n-4\te\t4\n#close\t2024\n".encode(),
}


def assert_is_the_table(frame):
    pd.testing.assert_frame_equal(frame.assign(name=frame.name.str.strip()), TABLE, check_dtype=False)


@pytest.mark.parametrize("way", SAVED)
def test_every_way_of_saving_gives_the_same_table(way, tmp_path):
    assert_is_the_table(read_frame(saved(tmp_path, SAVED[way])))


def test_parquet_and_workbooks_give_the_same_table(tmp_path):
    TABLE.to_parquet(tmp_path / "a")
    TABLE.to_excel(tmp_path / "b.xlsx", index=False, startrow=2, startcol=1)
    assert_is_the_table(read_frame(tmp_path / "a"))
    assert_is_the_table(read_frame(tmp_path / "b.xlsx"))


def test_a_workbook_with_two_sheets_needs_a_choice(tmp_path):
    with pd.ExcelWriter(tmp_path / "b.xlsx") as book:
        TABLE[:1].to_excel(book, sheet_name="notes")
        TABLE.to_excel(book, sheet_name="rows", index=False)
    with pytest.raises(InputError, match=r"notes, rows. Choose one with sheet="):
        read_frame(tmp_path / "b.xlsx")
    assert_is_the_table(read_frame(tmp_path / "b.xlsx", sheet="rows"))


def test_a_workbooks_durations_and_typed_numbers_are_numbers_and_a_stray_cell_is_named(tmp_path):
    book = openpyxl.Workbook()
    for row in (["took", "sum", "share"], [timedelta(hours=26), "1.234,5", 0.125], [timedelta(minutes=1), 2, 0.5]):
        book.active.append(row)
    book.save(tmp_path / "a.xlsx")
    expected = {"took": [93_600, 60], "sum": [1234.5, 2], "share": [0.125, 0.5]}
    assert read_frame(tmp_path / "a.xlsx").to_dict("list") == expected
    book.active["C1048576"] = "x"
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(InputError, match="stray cell at C1048576"):
        read_frame(tmp_path / "a.xlsx")


def test_parquet_in_partitions_and_with_structs_is_one_flat_table(tmp_path):
    pd.DataFrame({"kind": ["a b", "c"], "s": [{"x": 1, "t": {"y": 2}}, None]}).to_parquet(
        tmp_path, partition_cols=["kind"]
    )
    (tmp_path / "_SUCCESS").touch()
    expected = pd.DataFrame({"s.x": [1, np.nan], "s.t.y": [2, np.nan], "kind": ["a b", "c"]})
    pd.testing.assert_frame_equal(read_frame(tmp_path), expected, check_dtype=False, check_like=True)


def test_files_without_rows_are_skipped_among_others(tmp_path, caplog):
    for name, content in {
        "0.log": ZEEK,
        "1.log": SAVED["zeek"].decode(),
        "2.log": "",
        "3.log": "\n",
        "README": "x",
    }.items():
        (tmp_path / name).write_text(content)
    assert_is_the_table(read_frame(tmp_path))
    assert "Skipped 3 file(s) with no rows" in caplog.text


def test_a_matlab_file_gives_its_matrix_and_vectors(tmp_path):
    savemat(tmp_path / "a.mat", {"X": [[1, 2], [3, 4], [5, 6]], "y": [0, 1, 0], "about": "text"})
    assert read_frame(tmp_path / "a.mat").to_dict("list") == {
        "column_1": [1, 3, 5],
        "column_2": [2, 4, 6],
        "y": [0, 1, 0],
    }


def test_units_that_do_not_convert_are_named_and_stay_text(tmp_path, caplog):
    content = "wait,x\n" + "".join(f"{n} ms,1\n{n} ms,1\n{n} kg,2\n" for n in range(20))
    assert read_frame(saved(tmp_path, content)).wait[2] == "0 kg"
    assert "column wait mixes numbers in ms with '0 kg'" in caplog.text


def test_lists_beside_a_workbooks_fractions_stay_text(tmp_path):
    pd.DataFrame({"x": [0.5, 1.5], "y": ["1,2", "80,443"]}).to_excel(tmp_path / "a.xlsx", index=False)
    assert read_frame(tmp_path / "a.xlsx").y.tolist() == ["1,2", "80,443"]


def test_a_windows_letter_deep_in_a_file_is_read(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", 1000)
    assert read_frame(saved(tmp_path, ("a,b\n" + "1,x\n" * 999 + "2,café\n").encode("cp1252"))).b.iloc[-1] == "café"


@pytest.mark.parametrize(
    ("encoding", "cities"),
    [
        ("cp1251", "Москва Казань Тверь"),
        ("cp1250", "Łódź Kraków Gdańsk Wrocław"),
        ("cp1250", "Plzeň Přerov Děčín"),
        ("cp1252", "Málaga España León"),
        ("cp1252", "Tromsø Bodø Ålesund"),
        ("cp1252", "£0.50 m³ 20°C 5µm"),
        ("shift_jis", "東京 大阪 さいたま 名古屋"),
        ("gbk", "北京 上海 广州"),
    ],
)
@pytest.mark.parametrize("plain_rows", [0, 300])
def test_a_code_page_is_read_rightly_even_with_few_letters_among_numbers(
    tmp_path, caplog, encoding, cities, plain_rows
):
    names = ["Bern"] * plain_rows + cities.split() * 2
    content = "city,n\n" + "".join(f"{name},{row}.5\n" for row, name in enumerate(names))
    assert read_frame(saved(tmp_path, content.encode(encoding))).city.tolist() == names
    assert "encoding= decides" in caplog.text


@pytest.mark.parametrize("stray", [b"\xff", b"\xc3", b"\x81", b"\xe2\x82"])
@pytest.mark.parametrize("place", [0, 300, 599])
def test_a_bad_byte_names_the_key_with_which_it_changes_only_its_own_cell(tmp_path, caplog, stray, place):
    lines = ["Zürich,Genève".encode()] * 600
    lines[place] = "Zürich,".encode() + b"x" + stray + b"y"
    path = saved(tmp_path, b"from,to\n" + b"\n".join(lines))
    read_frame(path, header=True)
    assert re.search(r"(read as|that are no) \S+ \(encoding= decides", caplog.text)
    frame = read_frame(path, header=True, encoding="utf-8")
    assert set(frame["from"]) == {"Zürich"}
    assert list(frame.index[frame.to != "Genève"]) == [place]


def test_a_short_word_with_a_bad_byte_changes_only_its_own_cell(tmp_path):
    content = b"a,b\n1,caf\xe9\n" + "2,Köln\n".encode() * 9
    assert set(read_frame(saved(tmp_path, content)).b) == {"Köln", r"caf\xe9"}


def test_a_file_keeps_one_encoding_to_its_end(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", 50)
    content = ("a,b\n" + "1,café\n" * 20).encode() + b"2,\xff\xff\xff\n" + "3,café\n".encode()
    assert set(read_frame(saved(tmp_path, content)).b) == {"café", r"\xff\xff\xff"}


def test_windows_letters_that_happen_to_pair_up_as_utf8_stay_two_letters(tmp_path):
    names = ["CAF\u00c9\u2019S", "\u201eFu\u00df\u201c", "Z\u00fcrich"] * 20
    content = "".join(f"1,{name}\n" for name in names).encode("cp1252")
    assert read_frame(saved(tmp_path, b"a,b\n" + content)).b.tolist() == names


def test_a_letter_that_is_split_between_two_reads_is_one_letter(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(text, "BLOCK_BYTES", 10)
    assert set(read_frame(saved(tmp_path, ("a,b\n" + "1,€ü\n" * 50).encode()), header=True).b) == {"€ü"}
    assert not caplog.text


def test_a_numpy_archive_gives_its_matrix_and_vectors(tmp_path):
    np.savez(tmp_path / "a.npz", X=[[1, 2], [3, 4]], y=[0, 1])
    assert read_frame(tmp_path / "a.npz").to_dict("list") == {"column_1": [1, 3], "column_2": [2, 4], "y": [0, 1]}
    np.savez(tmp_path / "b.npz", X=np.array([[{}, 1]], object))
    with pytest.raises(InputError, match="Python objects"):
        read_frame(tmp_path / "b.npz")


@pytest.mark.parametrize(
    ("content", "columns"),
    [
        ("1,a\n2,b\n", {"column_1": [1, 2], "column_2": ["a", "b"]}),
        (" x, x,\n1,2,3\n", {"x": [1], "x.1": [2], "Unnamed: 2": [3]}),
        ('"x","y"\n"1",5,6\n"2",7,8\n', {"Unnamed: 0": [1, 2], "x": [5, 7], "y": [6, 8]}),
        ('x,y\n6.096,"80,8080"\n7.123,a\n8.5,b\n', {"x": [6.096, 7.123, 8.5], "y": ["80,8080", "a", "b"]}),
        ("1,a|b,2\n3,c|d,4\n", {"column_1": [1, 3], "column_2": ["a|b", "c|d"], "column_3": [2, 4]}),
        ("op,x\nmean,1\nsum,2\n", {"op": ["mean", "sum"], "x": [1, 2]}),
        ("1min,5min\n1,2\n", {"1min": [1], "5min": [2]}),
        ("x,y\n1,3G\n2,4G\n3,WiFi\n", {"x": [1, 2, 3], "y": ["3G", "4G", "WiFi"]}),
        ('x,y\n1 month,"$85,496"\n2 months,$(8)\n', {"x": [1, 2], "y": [85_496, -8]}),
        ("x,y\n1,a\nSummary: b,c\nd,e\n", {"x": ["1", "Summary: b", "d"], "y": ["a", "c", "e"]}),
        ("frame.time_delta\tip.ttl\n0,007290\t64\n", {"frame.time_delta": [0.00729], "ip.ttl": [64]}),
        ("@relation r\n@attribute x {10%,a}\n@data\n10%\na% note\n", {"x": ["10%", "a"]}),
        ("0,1,2\n5,6,7\n", {"0": [5], "1": [6], "2": [7]}),
        ("# x y\n1 2\n3 4\n", {"x": [1, 3], "y": [2, 4]}),
        ("# x,y\n1,2\n3,4\n", {"x": [1, 3], "y": [2, 4]}),
        ("x\n1,5\n2,25\n", {"x": [1.5, 2.25]}),
        ("x,y\nTrue,inf\nFALSE,-Infinity\n", {"x": [1, 0], "y": [np.inf, -np.inf]}),
        ('x,y\n1,5" disk\n2,b\n', {"x": [1, 2], "y": ['5" disk', "b"]}),
        ('{"id": {"port": 80}, "tags": ["a", "b"]}\n', {"id.port": [80], "tags": ["a,b"]}),
    ],
)
def test_odd_headers_and_cells(content, columns, tmp_path):
    assert read_frame(saved(tmp_path, content)).to_dict("list") == columns


def test_zeek_declares_its_roles(tmp_path):
    log = "#fields\tts\th\tp\trcode\tn\n#types\ttime\taddr\tport\tcount\tcount\n1.5\t::1\t80\t3\t3\n"
    (chunk,) = read_chunks([saved(tmp_path, log)], ReadOptions())
    assert chunk.declared == {
        "ts": Role.TIME,
        "h": Role.ADDRESS,
        "p": Role.PORT,
        "rcode": Role.CATEGORY,
        "n": Role.NUMBER,
    }


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"a,b\n", "holds no rows"),
        (b"a,b\n1,2\n3,4\n5\n", "line 4 has 1 columns where 2"),
        (b"a,b\n1,2\n3,4\n5,6,7\n", "line 4 has 3 columns where 2"),
        (b'a,b\n1,2\n3,"x\n', "line 3 opens a quote"),
        (b"a,b\n1,2\n3,4\nfive,6\n", "line 4, column a: 'five' is not a number"),
        (b"a;b\n1,234;2\n3;4\n", "decimal=point or comma"),
        (b"a,b\nx,1\ny,2\nTotal,3\n", "line 4 looks like a row of totals"),
        (b'a\tb\n1\t"x\n2\ty\n3\t"z\n4\tw\n', "(?s)line 2 opens a quote.*quotes=false"),
        (b'a,b\n6.096,"80,8080"\n', "decimal=point or comma"),
        (b"a,b\n1,2,300\n", "line 2 has 3 columns where 2"),
        (b"#fields\ta\tb\n1\t2\n#fields\tb\ta\n2\t1\n", "different #fields"),
        (b"1,x,3\n4,5,6\n", "header=true or false"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-9], "cut off"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-8] + bytes(8), "damaged gzip"),
        (lzma.compress(CLEAN.encode())[:-20], "xz file that is cut off"),
        (pa.compress(CLEAN.encode() * 9, "zstd", asbytes=True)[:-9], "Zstandard"),
        (zipped(a=CLEAN, b=CLEAN), "zip archive of a, b"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:01\nsize 5\n", "Git LFS pointer"),
        (b"ip.proto\tip.ttl\n17\t64\n6\t64\n1,17\t64,63\n", "(?s)line 4, column ip.proto.*tshark"),
        (b"id,400,410,420\n" + b"".join(b"s%d,0.%d,0.%d1,0.0%d\n" % ((n,) * 4) for n in range(30)), "header=true"),
        pytest.param(
            b"".join(b'{"tags": {"k%d": 1}}\n' % n for n in range(9000)), "(?s)'tags' has .* limit", id="keys"
        ),
        (b"PAR1 and no more", "Parquet file that is cut off"),
        (b"PK\x03\x04 and no more", "cut off or damaged"),
        (b"\x89PNG\r\n\x1a\n\0\0", "binary data"),
        (b"<!DOCTYPE html>\n<p>Sign in</p>", "web page"),
        (b'{"a": 1}\n{"a": ', "line 2 is not one whole JSON object"),
        pytest.param(b"1," * 10_000 + b"1\n", "10,001 columns", id="too wide"),
        pytest.param(b"a" * (13 << 20), "longer than the limit", id="too long"),
    ],
)
def test_a_bad_file_gets_a_message_that_names_the_cause(content, message, tmp_path):
    with pytest.raises(InputError, match=message):
        read_frame(saved(tmp_path, content))


def test_the_keys_decide_what_reads_two_ways(tmp_path):
    path = saved(tmp_path, "a;b\n1,234;\u0436\n".encode("cp1251"))
    assert read_frame(path, decimal="comma", encoding="cp1251").to_dict("list") == {"a": [1.234], "b": ["\u0436"]}
    assert read_frame(path, decimal="point").a.tolist() == [1234]
    assert read_frame(saved(tmp_path, 'a\tb\n1\t"x\n2\ty\n'), quotes=False).b.tolist() == ['"x', "y"]


def test_a_bad_cell_deep_in_a_file_is_named_by_its_line(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", 1000)
    content = "Title\nnote,x,y\n" + '"two\nlines",1,2\n\n' * 1000 + "a,1,oops\n"
    with pytest.raises(InputError, match="line 3003, column y: 'oops'"):
        read_frame(saved(tmp_path, content))


def test_a_glob_lists_its_files_in_natural_order(tmp_path):
    for name in ("day10.csv", "day2.csv", "odd[1].csv"):
        (tmp_path / name).touch()
    found = find_files([tmp_path / "day*.csv", tmp_path / "odd[1].csv"])
    assert [path.name for path in found] == ["day2.csv", "day10.csv", "odd[1].csv"]


@given(
    st.lists(st.tuples(st.floats(allow_nan=False), st.text('ab,;"\n\té', max_size=6), st.integers(0, 9)), min_size=1),
    st.sampled_from(",;\t|"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.integers(120, 300),
)
def test_any_written_table_reads_back_whatever_the_block_size(tmp_path, rows, separator, encoding, block):
    rows = [(number, f"x{words}x", count) for number, words, count in rows]
    csv.writer(buffer := io.StringIO(), delimiter=separator).writerows([("number", "words", "count"), *rows])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text, "BLOCK_BYTES", block * (2 if encoding == "utf-16" else 1))
        frame = read_frame(saved(tmp_path, buffer.getvalue().encode(encoding)), decimal="point")
    assert list(frame.itertuples(index=False, name=None)) == rows


@given(st.binary(max_size=60) | st.text('1.,;"\n\r\t a#-', max_size=40).map(str.encode))
def test_any_bytes_give_rows_or_a_message(tmp_path, content):
    try:
        outcome = len(read_frame(saved(tmp_path, content)))
    except InputError as error:
        outcome = "table" in str(error)
    assert outcome


def test_the_names_that_every_model_imports_load_no_reader_or_writer():
    program = "import sys; from ocad.tables import Chunk, Role, Rows, Table; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    assert not {f"ocad.tables.{name}" for name in ("formats", "reader", "cache", "writer")}.intersection(loaded)
