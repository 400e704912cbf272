import errno
import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from ocad import InputError
from ocad.tables import ReadOptions, Role, load_table, text
from ocad.tables.options import read_options


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.setenv("OCAD_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(text, "BLOCK_BYTES", 64)
    (tmp_path / "data").mkdir()
    (tmp_path / "data/a.csv").write_text("x,y\n" + "1500000000.000001,6.0000000000000013e17\n" * 4)
    return tmp_path / "data/a.csv"


def load(source, prepare=None):
    return load_table([source], ReadOptions(), prepare=prepare, always_cache=True).rows().whole().batch.to_pydict()


def never(chunk):
    raise AssertionError("parsed again")


def test_a_second_load_parses_nothing_and_keeps_every_digit(source):
    assert load(source) == load(source, never) == {"x": [1500000000.000001] * 4, "y": [6.0000000000000013e17] * 4}
    assert list(source.parent.iterdir()) == [source]


def test_a_cached_table_knows_all_that_a_parsed_one_does(source):
    source.write_text("wait;x\n1,5 ms;[1, 2]\n1;2;3\n2,5 ms;[3, 4]\n")
    paths, options = [source, shutil.copy(source, source.with_name("b.csv"))], read_options(bad_rows="skip")
    parsed = load_table(paths, options)
    assert (parsed.units, parsed.vectors, parsed.skipped, parsed.dating.starts) == ({"wait": "ms"}, {"x": 2}, 2, (0, 2))
    load_table(paths, options, always_cache=True)
    mapped = load_table(paths, options, prepare=never, always_cache=True)
    assert replace(mapped, batches=parsed.batches) == parsed
    assert mapped.declared["x.0"] is Role.NUMBER


def test_an_edit_shows_even_with_the_same_size_and_time(source, tmp_path):
    load(source)
    before = source.stat()
    source.write_text(source.read_text().replace("15", "25"))
    os.utime(source, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert load(source)["x"][0] == 2500000000.000001
    assert len(list(tmp_path.rglob("*.arrow"))) == 1


def test_a_damaged_cache_is_built_again(source, tmp_path):
    whole = load(source)
    (cached,) = tmp_path.rglob("*.arrow")
    cached.write_bytes(cached.read_bytes()[:100])
    assert load(source) == whole


def test_a_full_disk_is_named_and_leaves_nothing(source, tmp_path):
    def full(chunk):
        if chunk.lines[0] > 2:
            raise OSError(errno.ENOSPC, "No space left on device")
        return chunk

    with pytest.raises(InputError, match=r"No space left on device.\n.*OCAD_CACHE"):
        load(source, full)
    assert [path.name for path in (tmp_path / "cache").rglob("*") if path.is_file()] in ([], ["lock"])


def test_a_kill_while_writing_leaves_nothing_that_is_trusted(source, tmp_path):
    program = """
import os, sys, pathlib
from ocad.tables import ReadOptions, load_table, text
text.BLOCK_BYTES = 64
die = lambda chunk: chunk if chunk.lines[0] < 4 else os.kill(os.getpid(), 9)
load_table([pathlib.Path(sys.argv[1])], ReadOptions(), prepare=die, always_cache=True)
"""
    assert subprocess.run([sys.executable, "-c", program, source], check=False).returncode == -signal.SIGKILL
    assert list(tmp_path.rglob(".*.partial"))
    assert len(load(source)["x"]) == 4
    assert not list(tmp_path.rglob(".*.partial"))


def test_jobs_that_start_together_parse_once(source):
    lines = []

    def note(chunk):
        lines.extend(chunk.lines)
        return chunk

    with ThreadPoolExecutor(6) as pool:
        tables = list(pool.map(lambda _: load(source, note), range(6)))
    assert lines == [2, 3, 4, 5]
    assert all(len(table["x"]) == 4 for table in tables)


def test_entries_go_once_their_source_has_changed_or_gone(source, tmp_path):
    others = [source.with_name(name) for name in ("changed", "gone", "kept")]
    for path in others:
        path.write_text("x\n1\n")
        load(path)
    others[0].write_text("x\n22\n")
    others[1].unlink()
    load(source)
    assert len(list(tmp_path.rglob("*.arrow"))) == 2
    assert load(others[2], never) == {"x": [1]}
