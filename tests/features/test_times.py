from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ocad import InputError
from ocad.features.times.calendar import Timekeeper
from ocad.features.times.clock import Clock
from ocad.tables import Role, Table
from ocad.tables.memory import from_memory
from ocad.tables.roles import find_roles
from tests.making import FUZZED

BERLIN = ZoneInfo("Europe/Berlin")


def with_fraction(time):
    return f"{time:%H:%M:%S.%f}".rstrip("0").rstrip(".")


FORMS = {
    "bigquery": lambda time: f"{time:%Y-%m-%d} {with_fraction(time)} UTC",
    "slashes": lambda time: f"{time:%m/%d/%Y} {with_fraction(time)}",
    "log4j": lambda time: f"{time:%Y-%m-%d %H:%M:%S,%f}",
    "zone's name": lambda time: f"{time.astimezone(BERLIN):%Y-%m-%d %H:%M:%S.%f %Z}",
    "tshark": lambda time: f"{time.astimezone(BERLIN):%b %e, %Y %H:%M:%S.%f000 %Z}",
    "date": lambda time: f"{time.astimezone(BERLIN):%a %b %e %H:%M:%S.%f %Z %Y}",
    "go": lambda time: f"{time.astimezone(BERLIN):%Y-%m-%d %H:%M:%S.%f %z %Z}",
    "javascript": lambda time: f"{time.astimezone(BERLIN):%a %b %d %Y %H:%M:%S.%f GMT%z} (Central European Time)",
    "mail": lambda time: f"{time:%a, %d %b %Y %H:%M:%S.%f} GMT",
    "kibana": lambda time: f"{time:%b} {time.day}, {time:%Y @ %H:%M:%S.%f}"[:-3],
    ".net": lambda time: f"/Date({round(time.timestamp() * 1000)}+0200)/",
    "apache": lambda time: f"[{time.astimezone(BERLIN):%d/%b/%Y:%H:%M:%S.%f %z}]",
    "apache's errors": lambda time: f"[{time:%a %b %d %H:%M:%S.%f %Y}]",
    "snort with -y": lambda time: f"{time:%m/%d/%y-%H:%M:%S.%f}",
    "short year": lambda time: f"{time.month}/{time.day}/{time:%y %I:%M:%S.%f}\u202f{time:%p}",
    "german": lambda time: f"{time:%d.%m.%Y %H:%M:%S,%f}",
    "historian": lambda time: f"{time:%d-%b-%y} {with_fraction(time)}",
}
_MILLISECONDS = st.integers(0, 365 * 86_400_000) | st.integers(0, 365 * 86_400).map(lambda seconds: 1000 * seconds)


def read(cells, name="t", **keys):
    chunk = from_memory({name: cells})
    return Clock.fit(chunk, name, **keys).read(chunk).tolist()


def microseconds(time):
    return (time - datetime.fromtimestamp(0, UTC)) // timedelta(microseconds=1)


@pytest.mark.parametrize("form", FORMS)
@settings(max_examples=8)
@given(st.lists(_MILLISECONDS, max_size=5))
def test_a_time_in_any_form_is_known_as_one_and_reads_back(form, steps):
    times = [datetime(2024, 10, 26, 20, tzinfo=UTC) + timedelta(milliseconds=step) for step in (0, *steps)]
    cells = list(map(FORMS[form], times))
    assert read(cells) == list(map(microseconds, times))
    assert find_roles(Table.of({"x": cells}).rows(), ["x"]) == {"x": Role.TIME}


def test_snorts_time_has_no_year():
    assert read(["03/15-10:00:00.1"]) == [microseconds(datetime(2000, 3, 15, 10, 0, 0, 100_000, UTC))]


def test_a_zones_name_that_means_two_things_is_named_until_the_zone_is_given():
    with pytest.raises(InputError, match=r"CST means .*-0600.*\+0800.*\n.*data.time_zone"):
        read(["2024-01-15 10:00:00 CST"])
    for zone, hour in (("America/Chicago", 16), ("Asia/Shanghai", 2)):
        assert read(["2024-01-15 10:00:00 CST"], zone=zone) == [microseconds(datetime(2024, 1, 15, hour, tzinfo=UTC))]


@pytest.mark.parametrize("number", [20240301000512, 202403010005, 20240301, 45356.0002, 15.9, 133537248000000000])
def test_a_number_that_is_no_plausible_time_is_refused_where_training_had_dates(number):
    clock = Clock.fit(from_memory({"t": ["2024-03-01T00:00:02Z"]}), "t")
    assert clock.read(from_memory({"t": [1709251202, 1709251202000]})).tolist() == [1709251202_000_000] * 2
    with pytest.raises(InputError, match="not a plausible time"):
        clock.read(from_memory({"t": [number]}))


def test_zeeks_clock_may_start_at_0_in_any_format():
    clock = Clock.fit(from_memory({"ts": [1709251202.5]}), "ts")
    assert clock.read(from_memory({"ts": [13.5], "id.orig_h": ["10.0.0.1"]})).tolist() == [13_500_000]


def test_training_knows_what_a_number_is_or_asks():
    at = [microseconds(datetime(2024, 3, 5, 12, tzinfo=UTC))]
    assert read([20240305120000]) == read([202403051200]) == read([45356.5], "date") == at
    assert read([15.5]) == [15_500_000]
    for number, phrase in ((45356.5, "time_format=days"), (133537248000000000, "no plausible time")):
        with pytest.raises(InputError, match=phrase):
            read([number])


@pytest.mark.fuzz
@settings(max_examples=FUZZED)
@given(st.sampled_from(sorted(FORMS)), st.integers(0, 40), st.integers(0, 6), st.text("0129:-/., TZ+%é[(", max_size=9))
def test_a_damaged_time_gives_a_time_or_a_message(form, start, removed, added):
    cell = FORMS[form](datetime(2024, 10, 26, 20, 1, 2, 3000, UTC))
    try:
        outcome = len(read([cell[:start] + added + cell[start + removed :]]))
    except InputError as error:
        outcome = "column t" in str(error) or "zone" in str(error)
    assert outcome


def test_a_year_that_may_come_first_and_a_rounded_number_are_refused():
    with pytest.raises(InputError, match="reads in two ways"):
        read(["26/03/15 10:00:13"])
    with pytest.raises(InputError, match="not a plausible time"):
        Clock("t").read(from_memory({"t": ["1.77512E+12"]}))


@pytest.mark.parametrize(("usual", "stray"), [("Oct 15", "Jan  1"), ("Mar 15", "Dec 31")])
def test_a_host_with_its_clock_unset_changes_nobody_elses_year(usual, stray):
    chunk = from_memory({"t": [f"{day} 10:00:00" for day in (usual, stray, stray, usual, usual)]})
    clock = Clock.fit(chunk, "t")
    keeper = Timekeeper(clock)
    times = [time for part in (chunk[:2], chunk[2:4], chunk[4:]) for time in keeper(part, clock.read(part), None)]
    assert times[0] == times[3] == times[4]
