import numpy as np
import pyarrow as pa
import pytest

from ocad.features.times.clock import DAY, SECOND
from ocad.features.windows.watermark import Watermark, clock_at

MONTH, TEN_YEARS = 30 * 86_400, 3650 * 86_400


class Log:
    """Windows of 300 seconds, which wait for 120. A host is a letter."""

    def __init__(self):
        self.watermark, self.now = Watermark(300 * SECOND, 120 * SECOND), 0

    def add(self, hosts, seconds):
        with clock_at(self.now):
            owners = pa.array(np.resize(list(hosts), len(seconds)))
            self.watermark.see(np.array(seconds) * SECOND, owners)
        return self

    def first_open(self, after=0):
        self.now += after * SECOND
        with clock_at(self.now):
            self.watermark.moved_on(lambda owners: np.ones(len(owners), bool))
        return self.watermark.first_open


@pytest.mark.parametrize("hosts", ["a", "ab", "abc", "abcdefghijklm"])
@pytest.mark.parametrize("culprit", ["a", "z"])
@pytest.mark.parametrize("error", [400, 7200, TEN_YEARS, -TEN_YEARS])
def test_no_record_moves_the_clock(hosts, culprit, error):
    log = Log().add(hosts, range(3100, 3200))
    assert log.first_open() == 10
    assert log.add(culprit, [3200 + error]).first_open() == 10
    assert log.add(hosts, range(3200, 3500)).first_open() == 11


@pytest.mark.parametrize("hosts", ["a", "ab", "abcdefghijklm"])
@pytest.mark.parametrize("error", [900, 7200, TEN_YEARS, -TEN_YEARS])
def test_no_host_moves_the_clock_though_it_alone_is_heard_for_hours(hosts, error):
    log = Log().add(hosts, range(3100, 3200))
    for minute in range(1, 240):
        log.now = minute * 60 * SECOND
        log.add("z", 3200 + error + 60 * minute - np.arange(30)[::-1])
        assert log.first_open() == (3200 + 60 * minute - 120) // 300


def test_a_wrong_host_that_ends_the_first_read_with_a_flood_is_outvoted():
    log = Log().add("abc" * 30 + "z" * 10_000, [*range(3100, 3190), *range(TEN_YEARS, TEN_YEARS + 10_000)])
    assert log.first_open() == 10


@pytest.mark.parametrize("gap", [0, 6000])
def test_hosts_that_fell_silent_in_a_backlog_do_not_hold_the_last_one_back(gap):
    log = Log().add("abc", range(3100, 3200))
    for start in range(3200 + gap, 30_200, 600):
        log.add("a", range(start, start + 600, 20))
    assert log.first_open() == 100


def test_the_clock_follows_most_hosts_over_a_gap_and_back():
    log = Log().add("abcde", range(3100, 3200))
    assert log.add("abc", range(MONTH + 100, MONTH + 200)).first_open() == MONTH // 300
    assert log.add("abc", range(3400, 3500)).first_open() == 11


def test_not_even_the_only_host_takes_the_clock_into_the_far_future():
    assert Log().add("a", range(3100, 3200)).add("a", range(TEN_YEARS, TEN_YEARS + 100)).first_open() == 10


def test_a_host_that_has_been_the_only_one_for_a_day_is_believed_and_one_record_after_a_quiet_day_is_not():
    log = Log().add("abc", range(3100, 3200))
    log.now = DAY + SECOND
    assert log.add("z", [MONTH + 99]).first_open() == 10 + 288
    assert log.add("z", range(MONTH + 100, MONTH + 200)).first_open() == MONTH // 300


@pytest.mark.parametrize("error", [7200, MONTH, TEN_YEARS, -TEN_YEARS])
@pytest.mark.parametrize("wrong_records", [1, 100])
def test_the_first_to_be_heard_has_no_say_against_a_second_host(error, wrong_records):
    log = Log().add("z", [3100 + error])
    for second in range(3100, 3200):
        log.add("a", [second])
        if second < 3099 + wrong_records:
            log.add("z", [second + error])
    assert log.first_open() == 10


def test_two_wrong_records_do_not_outvote_two_hosts():
    log = Log().add("ab", range(3100, 3200)).add("z", [MONTH]).add("ab", range(3100, 3200))
    assert log.add("a", [MONTH]).first_open() == 10


def test_the_clock_runs_on_while_the_log_is_quiet():
    assert Log().add("abc", range(3100, 3200)).first_open(after=3000) == 20
