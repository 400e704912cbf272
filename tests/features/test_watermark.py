import numpy as np
import pyarrow as pa
import pytest

from ocad.features.times import DAY, SECOND
from ocad.features.watermark import Watermark, clock_at

TEN_YEARS = 3650 * 86_400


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


def test_hosts_that_fell_silent_in_a_backlog_do_not_hold_the_last_one_back():
    log = Log().add("abc", range(3100, 3200))
    for start in range(3200, 30_200, 600):
        log.add("a", range(start, start + 600, 20))
    assert log.first_open() == 100


def test_the_clock_follows_most_hosts_over_a_gap_and_back():
    log = Log().add("abcde", range(3100, 3200))
    assert log.add("abc", range(TEN_YEARS + 100, TEN_YEARS + 200)).first_open() == TEN_YEARS // 300
    assert log.add("abc", range(3400, 3500)).first_open() == 11


def test_a_host_that_has_been_the_only_one_for_a_day_is_believed():
    log = Log().add("abc", range(3100, 3200))
    log.now = DAY + SECOND
    assert log.add("z", range(TEN_YEARS + 100, TEN_YEARS + 200)).first_open() == TEN_YEARS // 300


def test_the_clock_runs_on_while_the_log_is_quiet():
    assert Log().add("abc", range(3100, 3200)).first_open(after=3000) == 20
