import pyarrow as pa
import pytest

from ocad import Detector
from ocad.features import backlog
from ocad.features.packets import PacketFeatures
from ocad.features.stage import Stage
from ocad.tables import ReadOptions, read_chunks
from ocad.tables.memory import from_memory, in_chunks
from ocad.watch.frames import from_frames, to_frame
from ocad.watch.plain import plain, restored
from ocad.watch.step import Snapshot
from tests.making import connections
from tests.packets.making import frame, pcap
from tests.running import read_json

STATE = Snapshot.__annotations__["of_stage"]


def as_table(chunks):
    return pa.Table.from_batches(chunk.with_columns(chunk.facts, {}).batch for chunk in chunks)


def with_restarts(stage, chunks):
    """The state is saved after every chunk, and the stream goes on from the copy."""
    state = stage.start()
    for chunk in chunks:
        yield from stage.push(state, chunk)
        state = restored(*from_frames(memoryview(b"".join(to_frame(plain(state))))), STATE)
    yield from stage.flush(state)


@pytest.fixture
def capture(tmp_path):
    packets = [(1_700_000_000 + number, frame(1 + number % 3, 9, ports=(5000, 1 + number % 7))) for number in range(90)]
    (tmp_path / "a.pcap").write_bytes(pcap(packets))
    return tmp_path / "a.pcap"


@pytest.mark.parametrize("held", [backlog.HELD_BYTES, 20_000], ids=["in memory", "on disk"])
def test_windows_go_on_from_a_saved_state(windows_file, monkeypatch, held):
    monkeypatch.setattr(backlog, "HELD_BYTES", held)
    stage, chunks = Detector.load(windows_file).stage, list(in_chunks(from_memory(connections(1)), 250))
    found = as_table(with_restarts(stage, chunks))
    assert len(found) == 144
    assert repr(found.to_pylist()) == repr(as_table(stage(chunks)).to_pylist())  # as text, since NaN equals nothing


@pytest.mark.parametrize("stage", [Stage(), PacketFeatures("relative", max_streams=10)], ids=["rows", "packets"])
def test_rows_and_packets_go_on_from_a_saved_state(capture, stage):
    chunks = list(in_chunks(next(read_chunks([capture], ReadOptions())), 20))
    assert as_table(with_restarts(stage, chunks)) == as_table(stage(chunks))


def test_a_rule_takes_a_captures_packets_out_of_its_windows(ocad, capture):
    keys = ["data=table", "data.train=a.pcap", "data.entity=src", "data.window=5s", "trainer.max_epochs=1"]
    ocad("train", *keys, "logger=none", "output_dir=run").succeeded()
    capture.with_name("allow.txt").write_text("dst_port=1")
    ocad("score", "detector=run", "input=a.pcap", "allow=allow.txt", "summary=summary.json").succeeded()
    assert read_json("summary.json")["silenced_records"] == 13
