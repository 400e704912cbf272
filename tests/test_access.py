"""Nothing that ocad writes can be read by more users than the files that it came from."""

import os
import pickle
import stat
import struct
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest

from ocad import Detector, access
from ocad.atomic import replacing, write_text
from ocad.data.base.downloads import data_folder
from ocad.tables import ReadOptions, load_table, read_chunks
from ocad.tables.writer import table_writer
from tests.making import QUICK, flows, labelled_flows
from tests.running import read_scores

TRAIN = ["data=table", "model=theory", *QUICK, "trainer.max_epochs=1"]


@pytest.fixture(autouse=True)
def _as_a_new_process(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OCAD_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("ocad.tables.cache.CACHE_FROM_BYTES", 0)
    umask = os.umask(0o022)
    with access.afresh():
        yield
    os.umask(umask)


@pytest.fixture
def other_group():
    groups = [4] if os.geteuid() == 0 else [group for group in os.getgroups() if group != os.getegid()]
    return groups[0] if groups else pytest.skip("this user has only one group")


def mode(path):
    return stat.S_IMODE(Path(path).stat().st_mode)


def modes(*places):
    """Of all files in them."""
    paths = [path for place in map(Path, places) for path in (place, *place.rglob("*")) if path.is_file()]
    return {str(path): mode(path) for path in paths}


def wider_than(bits, *places):
    found = modes(*places)
    assert found
    return {name: oct(its) for name, its in found.items() if its & ~bits}


def rows_in(name, bits, group=-1, rows=None):
    path = Path(name)
    path.parent.mkdir(exist_ok=True)
    (flows(300) if rows is None else rows).to_csv(path, index=False)
    os.chown(path, -1, group)
    path.chmod(bits)
    return path


def refuse(*arguments, **keywords):
    raise PermissionError(1, "Operation not permitted")


@pytest.fixture(params=["created", "replaced"])
def write(request):
    return access.create if request.param == "created" else lambda path: write_text(path, "rows")


@pytest.mark.parametrize(
    ("inputs", "umask", "expected"),
    [
        ([], 0o022, 0o644),
        ([0o644], 0o002, 0o664),
        ([0o644], 0o077, 0o600),
        ([0o400], 0o022, 0o600),
        ([0o604], 0o022, 0o600),
        ([0o640], 0o022, 0o640),
        ([0o640], 0o077, 0o600),
        ([0o644, 0o600, 0o640], 0o022, 0o600),
    ],
)
def test_the_narrowest_input_and_the_umask_decide(write, inputs, umask, expected):
    for number, bits in enumerate(inputs):
        access.note_read(rows_in(f"{number}.csv", bits))
    access.note_read(Path("absent.csv"))
    os.umask(umask)
    write(Path("out"))
    assert (mode("out"), os.umask(0o022)) == (expected, umask)
    assert not list(Path().glob(".*"))


def test_an_output_gets_its_inputs_group_or_none(write, other_group, monkeypatch):
    access.note_read(rows_in("log.csv", 0o640, other_group))
    write(Path("alerts"))
    assert (mode("alerts"), Path("alerts").stat().st_gid) == (0o640, other_group)
    with monkeypatch.context() as patch:
        patch.setattr(os, "chown", refuse)
        write(Path("not-a-member"))
    access.note_read(rows_in("second.csv", 0o640))
    write(Path("of-two-groups"))
    assert mode("not-a-member") == mode("of-two-groups") == 0o600


def test_what_a_file_holds_already_is_not_opened_to_another_group(other_group):
    access.note_read(rows_in("log.csv", 0o640, other_group))
    for name, bits in (("of-ours", 0o640), ("of-all", 0o664)):
        access.create(rows_in(name, bits))
    assert modes("of-ours", "of-all") == {"of-ours": 0o600, "of-all": 0o640}


def test_an_access_list_is_not_taken_for_the_groups_right():
    entries = [(1, 6, -1), (2, 4, 12345), (4, 0, -1), (16, 4, -1), (32, 0, -1)]  # as `setfacl -m u:12345:r` leaves 0600
    packed = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    try:
        os.setxattr(path := rows_in("log.csv", 0o600), "system.posix_acl_access", packed)
    except (OSError, AttributeError):
        pytest.skip("no access lists here")
    access.note_read(path)
    access.create(Path("out"))
    assert (mode(path), mode("out")) == (0o640, 0o600)


def test_a_closed_folder_counts_outside_it_and_through_a_link(write):
    rows_in("closed/rows.csv", 0o644).parent.chmod(0o700)
    Path("link.csv").symlink_to("closed/rows.csv")
    Path("as-closed").mkdir(0o700)
    access.note_read(Path("link.csv"))
    expected = {"out": 0o600, "closed/out": 0o644, "as-closed/out": 0o644}
    for name in expected:
        write(Path(name))
    assert modes(*expected) == expected


def test_a_file_that_exists_is_narrowed_and_never_widened(write):
    write(rows_in("narrow", 0o600))
    access.note_read(rows_in("rows.csv", 0o640))
    write(rows_in("wide", 0o666))
    assert modes("narrow", "wide") == {"narrow": 0o600, "wide": 0o660}


def test_a_scratch_file_is_closed_before_its_inputs_are_known():
    with replacing(Path("out")) as scratch:
        assert mode(scratch) == 0o600
        access.note_read(rows_in("rows.csv", 0o600))
    assert mode("out") == 0o600


def test_rows_from_a_pipe_are_private_and_a_pipe_is_left_alone():
    os.mkfifo("pipe")
    access.note_read(Path("pipe"))
    access.create(Path("pipe"))
    access.create(Path("out"))
    assert (mode("pipe"), mode("out")) == (0o644, 0o600)


@pytest.mark.parametrize("bits", [0o600, 0o644])
def test_standard_input_has_the_mode_of_the_file_behind_it(bits, monkeypatch):
    with rows_in("rows.csv", bits).open() as file:
        monkeypatch.setattr(sys, "stdin", file)
        list(read_chunks([Path("-")], ReadOptions()))
    access.create(Path("out"))
    assert mode("out") == bits


def test_standard_output_is_narrowed_if_it_goes_to_a_file(monkeypatch):
    with Path("out.csv").open("w") as file, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", file)
        with table_writer(Path("-")) as write:
            write(next(read_chunks([rows_in("rows.csv", 0o600)], ReadOptions())).batch)
    assert mode("out.csv") == 0o600


def test_a_downloaded_data_set_is_public_in_a_closed_cache():
    Path("cache").mkdir(0o700)
    access.note_read(rows_in(data_folder(None, "nsl_kdd") / "rows.csv", 0o600))
    access.create(Path("out"))
    assert mode("out") == 0o644


def test_a_cache_entry_follows_its_source_when_that_is_closed_later():
    first, second = rows_in("folder/first.csv", 0o644), rows_in("second.csv", 0o644)
    entry = load_table([first], ReadOptions()).batches.path
    assert mode(entry) == 0o644
    first.parent.chmod(0o700)
    other = load_table([second], ReadOptions()).batches.path
    assert (mode(entry), mode(other)) == (0o600, 0o644)
    load_table([first], ReadOptions())
    access.create(Path("out"))
    assert mode("out") == 0o600


@pytest.fixture
def written(monkeypatch):
    """The modes of all files whenever one was finished, which is before any later repair."""
    seen, sync = [], os.fsync

    def look(descriptor):
        with suppress(FileNotFoundError):
            seen.extend(modes("run", "cache", "out").items())
        sync(descriptor)

    monkeypatch.setattr(os, "fsync", look)
    return seen


def test_all_that_the_commands_write_of_private_rows_is_private_throughout(ocad, written):
    rows_in("train.csv", 0o600, rows=labelled_flows())
    rows_in("public.csv", 0o644, rows=flows(300, seed=1))
    keys = ["data.train=train.csv", "data.label=kind", "logger=csv", "callbacks=model_checkpoint", "output_dir=run"]
    ocad("train", *TRAIN, *keys).succeeded()
    ocad("train", *TRAIN, "data.train=public.csv", "start_from=run", "output_dir=out/started").succeeded()
    ocad("score", "detector=run", "input=public.csv", "output=out/scores.csv", "report=out/page.html").succeeded()
    ocad("calibrate", "detector=run", "input=public.csv", "output=out/calibrated.safetensors").succeeded()
    ocad("inspect", "detector=run", "share=out/shared.safetensors").succeeded()
    ocad("evaluate", "detector=run", "data=table", "data.test=public.csv", "output_dir=out/again").succeeded()
    ocad("report", "runs=run", "output_dir=out/report").succeeded()
    assert not wider_than(0o600, "run", "out")
    assert not {name for name, bits in written if bits & 0o077 and not name.startswith(("run/csv/", "cache/"))}
    assert mode("run/csv/version_0") == 0o700
    assert {mode(path) for path in Path("cache").rglob("*.arrow") if "kind" in path.read_text("latin-1")} == {0o600}


def test_public_rows_give_ordinary_files_until_a_run_is_resumed_from_a_private_checkpoint(ocad):
    access.note_read(rows_in("read-before.csv", 0o600))
    keys = [*TRAIN, f"data.train={rows_in('train.csv', 0o644)}", "output_dir=run"]
    ocad("train", *keys).succeeded()
    assert set(modes("run", "cache").values()) == {0o644}
    Path("run/last.ckpt").chmod(0o600)
    ocad("train", *keys, "trainer.max_epochs=2").succeeded()
    assert not wider_than(0o600, *Path("run").glob("[!.]*"))


def test_each_job_of_a_sweep_follows_its_own_rows(ocad):
    rows_in("closed.csv", 0o600), rows_in("open.csv", 0o644)
    keys = ["data=table", "data.train=closed.csv,open.csv", "model=knn,lof", "logger=none", "output_dir=sweep"]
    ocad("train", "-m", *keys).succeeded()
    closed, public = (list(Path("sweep").glob(f"*{name}*")) for name in ("closed", "open"))
    assert len(closed) == len(public) == 2
    assert not wider_than(0o600, *closed, *Path("sweep").glob("*.*[lvx]"))
    assert set(modes(*public).values()) == {0o644}


def test_private_feedback_makes_a_private_detector(ocad):
    keys = [*TRAIN, f"data.train={rows_in('train.csv', 0o644)}"]
    ocad("train", *keys, "output_dir=first").succeeded()
    ocad("score", "detector=first", "input=train.csv", "output=scores.csv").succeeded()
    rows_in("marks.csv", 0o600, rows=read_scores("scores.csv")[:3].assign(verdict="false"))
    ocad("train", *keys, "data.feedback=marks.csv", "data.feedback_from=train.csv", "output_dir=run").succeeded()
    assert not wider_than(0o600, "run")


def test_a_file_system_without_modes_stops_no_run(ocad, monkeypatch):
    rows_in("train.csv", 0o640)
    monkeypatch.setattr(Path, "chmod", refuse)
    monkeypatch.setattr(os, "chown", refuse)
    ocad("train", *TRAIN, "data.train=train.csv", "output_dir=run").succeeded()
    assert not wider_than(0o600, "run", "cache")


def test_a_detector_in_python_is_as_private_as_its_files_even_when_pickled(detector):
    with access.afresh():
        replace(detector, limits=frozenset()).save("public.safetensors")
        replace(detector, limits=frozenset()).save("private.safetensors")
        Path("private.safetensors").chmod(0o600)
        pickled = pickle.dumps(Detector.load("private.safetensors").calibrate(flows(300, seed=2)))
    pickle.loads(pickled).save("calibrated.safetensors")
    assert (mode("public.safetensors"), mode("calibrated.safetensors")) == (0o644, 0o600)
