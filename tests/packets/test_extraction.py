import gzip
import struct

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ocad import InputError
from ocad.packets import headers
from ocad.packets.columns import FEATURES
from tests.making import FUZZED
from tests.packets import reference
from tests.packets.making import features, frame, matching, pcap, pcapng, traffic

PACKETS = traffic(120)


def test_the_worked_example_of_the_definition(tmp_path):
    sent = [(1, 2, 100), (2, 1, 200), (1, 2, 300), (2, 1, 50), (1, 2, 60), (1, 2, 400), (2, 1, 90)]
    rows = features(tmp_path, pcap([(100 + index, frame(*packet)) for index, packet in enumerate(sent)]))
    last = [1.15625, 1.15625, 88.64865, 22.31981, 297.6581, 23935.12, -104.4891, -0.03026283, 5.540541, 253.2213]
    assert rows[-1, [21, *range(44, 51), 72, 73]].tolist() == pytest.approx(last, rel=1e-6)


def test_all_published_rows_match(ocad, real):
    ocad("extract", f"input={real('packets/mirai_first_10000.pcap')}", "output=out.csv").succeeded()
    published = pd.read_csv(real("packets/mirai_published_rows.csv.gz"))
    rows = pd.read_csv("out.csv")
    assert (rows.shape, rows.columns[0], rows.columns[-1]) == ((10_000, 115), "MI_dir_L5_weight", "HpHp_L0.01_pcc")
    assert len(published) == 981
    assert matching(rows.to_numpy()[published.packet_index], published.to_numpy()[:, 1:]).all()


@given(st.lists(st.tuples(st.integers(-20, 200), st.integers(1, 3), st.integers(1, 3), st.integers(1, 2)), min_size=1))
def test_any_traffic_matches_the_reference_even_when_time_runs_backwards(tmp_path, steps):
    times = 10_000 + np.cumsum([step for step, *_ in steps]) / 64
    packets = [
        (time, frame(a, b, 60 + 37 * i % 900, (port, 1)))
        for i, (time, (_, a, b, port)) in enumerate(zip(times, steps, strict=True))
    ]
    steady = [not name.endswith("pcc") for name in FEATURES]  # a ratio of rounding noise where a variance is near 0
    rows, expected = features(tmp_path, pcap(packets)), np.array(list(reference.extract(packets)))
    np.testing.assert_allclose(rows[:, steady], expected[:, steady], rtol=1e-6, atol=1e-4)


def relinked(header):
    return [(time, header(body) + body[14:]) for time, body in PACKETS]


CONTAINERS = {
    "big-endian": pcap(PACKETS, order=">"),
    "nanoseconds": pcap(PACKETS, nano=True),
    "big-endian nanoseconds": pcap(PACKETS, order=">", nano=True),
    "gzip": gzip.compress(pcap(PACKETS)),
    "short snap length": pcap(PACKETS, snap=64),
    "pcapng": pcapng(PACKETS),
    "pcapng sections": pcapng(PACKETS[:50], ">") + pcapng(PACKETS[50:]),
    "cooked": pcap(relinked(lambda body: struct.pack(">3H8s2s", 0, 1, 6, body[6:12], body[12:14])), 113),
    "cooked 2": pcap(relinked(lambda body: struct.pack(">2s6xHBB8s", body[12:14], 1, 0, 6, body[6:12])), 276),
    "raw ip": pcap(relinked(lambda body: b""), 101),
    "loopback": pcap(relinked(lambda body: bytes(4)), 0),
}


@pytest.mark.parametrize("name", CONTAINERS)
def test_every_container_and_link_gives_the_same_rows(tmp_path, name):
    rows = features(tmp_path, CONTAINERS[name])
    np.testing.assert_array_equal(rows, features(tmp_path, pcap(PACKETS)))
    assert matching(rows, np.array(list(reference.extract(PACKETS)))).mean() > 0.999


def test_rotated_files_give_the_rows_of_the_whole(tmp_path):
    parts = pcap(PACKETS[:7]), pcap([]), pcapng(PACKETS[7:90]), pcap(PACKETS[90:])
    np.testing.assert_array_equal(features(tmp_path, *parts), features(tmp_path, pcap(PACKETS)))


def test_relative_jitter_does_not_depend_on_the_date(tmp_path):
    rows = features(tmp_path, pcap(PACKETS), jitter="relative")
    np.testing.assert_array_equal(rows, features(tmp_path, pcap(traffic(120, start=9000)), jitter="relative"))
    assert rows[0, 66] == 0
    assert set(np.flatnonzero((rows != features(tmp_path, pcap(PACKETS))).any(axis=0))) <= set(range(65, 80))


def test_a_flood_evicts_the_silent_and_spares_the_active(tmp_path, caplog):
    flood = [each for spoofed in range(100, 140) for each in (frame(spoofed, 9), frame(1, 2))]
    packets = list(enumerate([frame(3, 4), *flood, frame(3, 4)], 1))
    bounded, whole = features(tmp_path, pcap(packets), max_streams=8), features(tmp_path, pcap(packets))
    np.testing.assert_array_equal(bounded[:-1], whole[:-1])
    weight = FEATURES.index("H_L0.01_weight")
    assert bounded[-1, weight] == 1 < whole[-1, weight]
    assert "forgotten" in caplog.text


@pytest.mark.parametrize(
    "content",
    [pcap(PACKETS)[:-30], pcapng(PACKETS)[:-30], gzip.compress(pcap(PACKETS))[:-40]],
    ids=["pcap", "pcapng", "gzip"],
)
def test_a_cut_off_capture_gives_the_rows_before_the_cut(tmp_path, content, caplog):
    rows = features(tmp_path, content)
    assert 110 < len(rows) < 120
    np.testing.assert_array_equal(rows, features(tmp_path, pcap(PACKETS))[: len(rows)])
    assert f"cut off after packet {len(rows)}" in caplog.text


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a,b\n1,2\n", "not a pcap or pcapng capture"),
        (pcap(PACKETS, link=127), "unsupported link type 127 (IEEE802_11_RADIO)"),
        (pcap([])[:10], "cut off before its first packet"),
        (pcap(PACKETS[:2]) + b"\xff" * 99, "damaged after packet 2"),
    ],
    ids=["table", "wireless", "header", "garbage"],
)
def test_what_is_no_usable_capture_is_refused(ocad, tmp_path, content, message):
    (tmp_path / "in").write_bytes(content)
    ocad("extract", "input=in", "output=out.csv").refused(message)
    assert not (tmp_path / "out.csv").exists()


V4, V6 = frame(1, 2, ports=(5, 6)), frame(1, 2, ports=(5, 6), version=6)


@pytest.mark.parametrize(
    ("data", "ports"),
    [
        (V4[:12] + b"\x88\xa8\0\1\x81\0\0\2" + V4[12:], (5, 6)),
        (V4[:20] + b"\0\x09" + V4[22:], (-1, -1)),
        (V4[:23] + b"\1" + V4[24:34] + b"\x08" + bytes(40), (-2, -2)),
        (V4[:23] + b"\1" + V4[24:34] + b"\x03" + bytes(7) + frame(7, 8, ports=(9, 10))[14:42], (9, 10)),
        (V6[:20] + b"\0" + V6[21:54] + b"\x11\1" + bytes(14) + V6[54:], (5, 6)),
        (V6[:20] + b"\x3a" + V6[21:], (-1, -1)),
        (V4[:36], (-1, -1)),
    ],
    ids=["two vlans", "later fragment", "ping", "icmp error", "ipv6 options", "icmpv6", "cut"],
)
def test_ports_of_odd_frames(data, ports):
    _, _, source, destination, *found, _, _ = headers.parse(1, data)
    assert (source[-1], destination[-1], *found) == (1, 2, *ports)


@given(
    st.sampled_from(sorted(headers.LINK_TYPES)),
    st.sampled_from([V4, V6, b""]),
    st.integers(0, 70),
    st.binary(max_size=70),
)
def test_any_frame_parses_to_printable_ends(link, start, kept, rest):
    _, _, source, destination, *ports, _, _ = headers.parse(link, start[:kept] + rest)
    assert all(-2 <= port <= 65_535 for port in ports)
    assert (headers.address_text(source) + headers.address_text(destination)).isascii()


@pytest.mark.fuzz
@settings(max_examples=FUZZED)
@given(
    st.sampled_from([pcap(PACKETS[:3], snap=60), pcapng(PACKETS[:1], checksum=4, flags=128)]),
    st.integers(4, 300),
    st.binary(min_size=1, max_size=4),
)
def test_a_damaged_capture_gives_finite_rows_or_a_message(tmp_path, content, position, noise):
    try:
        outcome = np.isfinite(features(tmp_path, content[:position] + noise + content[position + len(noise) :])).all()
    except InputError as error:
        outcome = "capture0" in str(error)
    assert outcome


@pytest.mark.parametrize("version", [4, 6])
def test_pppoe_and_mpls_packets_have_their_addresses_and_ports(version):
    plain = frame(1, 2, version=version)
    pppoe = b"\x88\x64\x11\x00\x00\x01\x00\x58" + (b"\x00\x21" if version == 4 else b"\x00\x57")
    for wrapper in (pppoe, b"\x81\x00\x00\x07" + pppoe, b"\x88\x47\x00\x01\x00\x40\x00\x02\x01\x40"):
        assert headers.parse(1, plain[:12] + wrapper + plain[14:]) == headers.parse(1, plain)


def test_a_checksum_is_no_part_of_a_packets_size(tmp_path):
    checked = [(time, body + bytes(4)) for time, body in PACKETS]
    captures = pcap(checked, link=0x2400_0001), pcapng(checked, checksum=4), pcapng(checked, flags=4 << 5)
    for capture in captures:
        np.testing.assert_array_equal(features(tmp_path, capture), features(tmp_path, pcap(PACKETS)))
