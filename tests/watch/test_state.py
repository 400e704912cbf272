import errno
import itertools
import os
import random
import struct
import zlib
from pathlib import Path

import pytest

from ocad import InputError
from ocad.watch.state import StateFile
from tests.making import connections
from tests.watch.logs import Killed, add, as_lines, numbered_lines, numbers, replay

HEADER, LINES = numbered_lines(300)
STATE = Path("out.jsonl.state")


@pytest.fixture
def once(ocad, detector_file):
    keys = [f"detector={detector_file}", "input=live.log", "output=out.jsonl", "keep=[n]"]
    return lambda state=STATE: ocad("score", *keys, f"state={state}")


@pytest.fixture
def with_steps(follow, detector_file):
    """The state of a watch that was killed after 120 lines, so it has steps after its snapshot."""

    def events():
        yield from replay(LINES[100:120], 10)
        raise Killed

    add(HEADER, *LINES[:100])
    with pytest.raises(Killed):
        follow(events(), f"detector={detector_file}", "keep=[n]")
    assert StateFile(STATE).recalled()[1]
    return STATE.read_bytes()


def test_every_flipped_bit_and_every_cut_is_noticed(with_steps):
    generator = random.Random(0)
    for place in [*range(40), *generator.sample(range(len(with_steps)), 100), len(with_steps) - 1]:
        flipped = bytearray(with_steps)
        flipped[place] ^= 1 << generator.randrange(8)
        for damaged in (flipped, with_steps[:place]):
            STATE.write_bytes(damaged)
            with pytest.raises(InputError, match="is damaged"):
                StateFile(STATE)


def test_a_damaged_state_is_named_and_nothing_is_written(once, with_steps):
    add(*LINES[120:])
    STATE.write_bytes(b"")
    once().refused(f"state={STATE} is damaged: it is empty")
    assert (STATE.read_bytes(), numbers()) == (b"", list(range(120)))
    STATE.write_bytes(with_steps + b"half a step, which the header never took in")
    once().succeeded()
    assert numbers() == list(range(300))


def test_it_holds_json_and_arrays_and_names_no_module(with_steps):
    assert b'"snapshot":{"detector":' in with_steps
    assert b"ocad." not in with_steps


def test_a_state_of_a_newer_ocad_is_refused(once, with_steps):
    header = with_steps[:16] + struct.pack("<I", 99) + with_steps[20:32]
    STATE.write_bytes(header + struct.pack("<I", zlib.crc32(header)) + with_steps[36:])
    once().refused("newer ocad")


def test_a_file_of_another_kind_is_refused_and_kept(once):
    add(HEADER, *LINES)
    Path("notes.txt").write_text("my notes " * 100)
    once("notes.txt").refused("not ocad's")
    assert Path("notes.txt").read_text() == "my notes " * 100


@pytest.mark.parametrize("failing", range(1, 6))
def test_a_state_that_cannot_be_saved_loses_nothing(once, monkeypatch, failing):
    def full(descriptor):
        calls.append(descriptor)
        if len(calls) == failing:
            raise OSError(errno.ENOSPC, "No space left on device")

    calls = []
    add(HEADER, *LINES[:100])
    once().succeeded()
    add(*LINES[100:])
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        outcome = once()
    assert (outcome.code, "out.jsonl" in outcome.err) == (1, True)
    once().succeeded()
    assert numbers() == list(range(300))


def test_a_backlog_is_saved_when_windows_have_just_closed(ocad, clock, monkeypatch, windows_file):
    """Each look at the clock takes a tick, so a save falls due between two closings."""

    def save(state, entries, memory, step=None):
        waiting.append(len(memory.of_stage.inner.backlog))
        really_save(state, entries, memory, step)

    waiting, really_save, clock.monotonic_ns = [], StateFile.save, itertools.count().__next__
    monkeypatch.setattr(StateFile, "save", save)
    monkeypatch.setattr("ocad.watch.tail.BLOCK_BYTES", 4000)
    header, lines = as_lines(connections(6, seed=3))
    add(header, *lines)
    ocad("score", f"detector={windows_file}", "input=live.log", "output=out.jsonl", "state=state").succeeded()
    in_a_window = len(lines) / (6 * 12)
    assert len(waiting) > 3  # the start, the end of the input and the stop save too
    assert max(waiting) < 2.5 * in_a_window
