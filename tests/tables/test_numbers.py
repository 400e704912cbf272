"""Numbers as people write them."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ocad import InputError
from ocad.tables import Table
from ocad.tables.cells import parse_numbers
from tests.making import FUZZED, read_frame
from tests.tables.making import fitted, saved

NEGATIVES = ["-{}", "{}-", "({})", "\u2212{}", "\u2013{}", "{} CR", "-${}", "$-{}", "$({})", "{}- $", "{} $-"]
IN_UNITS = {
    "ms": {"ms": 1, "s": 1e3, "sec": 1e3, "\u00b5s": 1e-3, "us": 1e-3, "min": 6e4, "m": 6e4, "h": 3.6e6},
    "kB": {"kB": 1, "KB": 1, "B": 1e-3, "MB": 1e3, "KiB": 1.024, "Gi": 2**30 / 1e3},
    "Mbit/s": {"Mbps": 1, "kbps": 1e-3, "Gb/s": 1e3, "MB/s": 8, "KB/s": 0.008, "Gbits/sec": 1e3},
    "W": {"W": 1, "kW": 1e3, "MW": 1e6, "mW": 1e-3},
    "m": {"m": 1, "km": 1e3, "cm": 0.01, "ft": 0.3048},
    "mg/l": {"mg/L": 1, "\u00b5g/L": 1e-3, "ug/l": 1e-3},
}


def read(cell, unit="", decimal=None):
    numbers, bad = parse_numbers(pa.array([cell]), decimal, unit, is_free=True)
    return None if len(bad) else numbers[0]


@pytest.mark.parametrize(
    ("cell", "unit", "value"),
    [
        ("<0.50", "", 0.25),
        ("\u2264 4 mg/L", "mg/l", 2),
        ("<-10", "", -10),
        (">100", "", 100),
        ("10+", "", 10),
        ("~7", "", 7),
        ("12.50 DR", "", 12.5),
        ("1.2K", "", 1200),
        ("$3.4M", "$", 3.4e6),
        ("$2B", "$", 2e9),
        ("1,23,456.5", "", 123_456.5),
        ("1m30s", "ms", 90_000),
        ("2d 3h", "h", 51),
        ("1.5e3 ms", "s", 1.5),
        ("212 \u00b0F", "\u00b0C", 100),
        ("5 MW", "mw", 5),
        ("5 Ms", "ms", 5),
        ("5 kW", "mw", None),
        ("5 kg", "ms", None),
        ("5 B", "%", None),
        ("\u20ac5", "$", None),
        ("5 ms", "", None),
        ("-5-", "", None),
        ("(5", "", None),
        ("5-7", "", None),
        ("5 apples", "", None),
    ],
)
def test_one_cell(cell, unit, value):
    assert read(cell, unit) == (value if value is None else pytest.approx(value, rel=1e-12))


@given(st.lists(st.integers(-(10**8), 10**8), min_size=25, unique=True), st.sampled_from(NEGATIVES), st.booleans())
def test_any_amounts_read_back(tmp_path, cents, negative, has_decimal_commas):
    marks = str.maketrans(",.", ".," if has_decimal_commas else ",.")
    positive = "${}" if "$" in negative else "{}"
    cells = [(negative if each < 0 else positive).format(f"{abs(each) / 100:,.2f}".translate(marks)) for each in cents]
    frame = read_frame(saved(tmp_path, "shop;amount\n" + "".join(f"a;{cell}\n" for cell in cells)))
    assert frame.amount.tolist() == [each / 100 for each in cents]


@given(st.sampled_from(sorted(IN_UNITS)), st.sampled_from(["", " ", "\u00a0"]), st.data())
def test_any_mix_of_units_reads_as_the_commonest(unit, space, data):
    factors = IN_UNITS[unit]
    others = data.draw(st.lists(st.tuples(st.integers(1, 999), st.sampled_from(sorted(factors))), max_size=20))
    amounts = [*others, *((number, next(iter(factors))) for number in range(1, 25))]
    table = Table.of(pd.DataFrame({"x": [f"{number}{space}{spelt}" for number, spelt in amounts]}))
    assert table.units == {"x": unit}
    expected = [number * factors[spelt] for number, spelt in amounts]
    np.testing.assert_allclose(table.rows().whole().numbers("x"), expected, rtol=1e-12)


@pytest.mark.parametrize(
    "labels",
    [
        ["<=50K", ">50K"],
        [">30", "<30", "NO"],
        ["2D", "3D"],
        ["12A", "14A"],
        ["4K", "8K"],
        ["1-5", "5+"],
        ["2", "2-", "2+"],
        ["1099", "401k"],
        ["1.5T", "2.0T", "V6"],
        ["250m", "500m", "2"],
    ],
)
def test_labels_in_the_form_of_bounds_or_multiples_stay_labels(labels):
    assert not Table.of(pd.DataFrame({"x": labels * 30})).is_numeric("x")


@pytest.mark.parametrize(
    "values",
    [
        {"<1 ms": 0.5, "1 ms": 1, "2 ms": 2},
        {"9.99-": -9.99, "4.99-": -4.99},
        {"0": 0, "1": 1, "2": 2, "3+": 3},
        {"0": 0, "48 kB": 48},
    ],
)
def test_a_few_values_are_numbers_if_most_are_plain_or_some_have_fractions(values):
    cells = [next(iter(values))] * 40 + list(values)
    assert Table.of(pd.DataFrame({"x": cells})).rows().whole().numbers("x").tolist() == [values[cell] for cell in cells]


def test_a_column_that_is_nearly_all_below_its_limit_holds_numbers():
    table = Table.of(pd.DataFrame({"lead": ["<0.50"] * 97 + ["0.6", "0.8", "0.7"]}))
    assert table.rows().whole().numbers("lead")[-4:].tolist() == [0.25, 0.6, 0.8, 0.7]


def test_a_detector_converts_a_unit_that_training_never_had():
    waits = np.random.default_rng(0).integers(300, 900, 200)
    detector = fitted(pd.DataFrame({"wait": [f"{each} ms" for each in waits]}))
    assert detector.score({"wait": ["0.5 s", "6.44 s"]}).tolist() == detector.score({"wait": [500, 6440]}).tolist()
    with pytest.raises(InputError, match="have the unit ms"):
        detector.score({"wait": "5 kg"})


@pytest.mark.fuzz
@settings(max_examples=FUZZED)
@given(
    st.lists(st.text("0159.,-+()<>=$ eKMBmshd%\u00b5\u2212\u0663\u017f", max_size=9), min_size=1),
    st.sampled_from(["", "$", "s", "kB", "m"]),
    st.sampled_from([None, "point", "comma"]),
)
def test_a_cell_reads_the_same_whatever_stands_beside_it(cells, unit, decimal):
    numbers, bad = parse_numbers(pa.array(cells), decimal, unit, is_free=True)
    together = [None if row in bad else number for row, number in enumerate(numbers)]
    np.testing.assert_equal(together, [read(cell, unit, decimal) for cell in cells])
