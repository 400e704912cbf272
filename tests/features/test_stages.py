import json
from dataclasses import dataclass

import pyarrow as pa
import pytest

from ocad import Detector
from ocad.features.packets import PacketFeatures
from ocad.features.stage import Stage
from ocad.features.stored import stage_from_json, stage_to_json
from ocad.features.windows import backlog
from ocad.tables import ReadOptions, read_chunks
from ocad.tables.memory import from_memory, in_chunks
from ocad.threads import without_pauses
from ocad.watch.serialization import from_frames, plain, restored, to_frame
from ocad.watch.state import Snapshot
from tests.making import connections
from tests.packets.making import frame, pcap
from tests.running import read_json

STATE = Snapshot.__annotations__["of_stage"]


def as_table(chunks):
    """With their facts as further columns."""
    return pa.Table.from_batches(map(with_facts, chunks))


def with_facts(chunk):
    facts = []
    chunk.facts.map(facts.append)
    return chunk.with_columns({f"fact {number}": fact for number, fact in enumerate(facts)}).batch


def live(stage, records):
    state = stage.start()
    yield from without_pauses(stage.fed(state, records))
    yield from stage.flush(state)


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


def test_every_stage_comes_back_from_its_json(windows_file, series_file):
    with_context = [Detector.load(path).stage for path in (windows_file, series_file)]
    for stage in (PacketFeatures("relative"), *with_context, *(each.inner for each in with_context)):
        assert stage_from_json(json.loads(json.dumps(stage_to_json(stage)))) == stage


@pytest.mark.parametrize("base", [Stage, PacketFeatures])
def test_a_stage_that_could_not_come_back_is_not_stored(base):
    @dataclass(frozen=True)
    class Unlisted(base):
        pass

    with pytest.raises(TypeError, match="Unlisted is not in STORED"):
        stage_to_json(Unlisted())


def test_a_stage_lists_each_feature_that_it_makes_with_the_column_that_it_is_about(windows_file):
    stage = Detector.load(windows_file).stage
    rows = next(stage([from_memory(connections(1))]))
    assert set(rows.names) == {"host", "window_start", *stage.features}
    deviation = stage.feature("total bytes against usual")
    assert (deviation.column, deviation.title, deviation.is_of_the_past) == ("bytes", "total bytes", True)


def test_a_rule_takes_a_captures_packets_out_of_its_windows(ocad, capture):
    keys = ["data=table", "data.train=a.pcap", "data.entity=src", "data.window=5s", "trainer.max_epochs=1"]
    ocad("train", *keys, "logger=none", "output_dir=run").succeeded()
    capture.with_name("allow.txt").write_text("dst_port=1")
    ocad("score", "detector=run", "input=a.pcap", "allow=allow.txt", "summary=summary.json").succeeded()
    assert read_json("summary.json")["silenced_records"] == 13
