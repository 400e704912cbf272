"""What a column's texts show by their looks."""

import pytest

from ocad.encoding.writing import Speller, are_times, has_form, usual_form, usual_time_format

DATES = [f"2026-{month:02}-{day:02}" for month in range(1, 13) for day in range(1, 29)]
PLACES = {
    "Chicago": 300,
    "Manhattan Valley": 200,
    "Harlem North": 100,
    "Chelsea South": 90,
    "GH5": 80,
    "GH6": 80,
    "Chicgao": 6,
}


@pytest.mark.parametrize(
    ("texts", "right", "wrong"),
    [
        (DATES, "2031-01-30", ["30/01/2031", "2031-1-30", "2031-01-3x", "soon"]),
        ([f"AB-{number:04}" for number in range(300)], "XY-9999", ["AB-123", "AB1234", "A8-1234"]),
        ([f"{number * 7919**3 % 16**8:08x}" for number in range(1, 300)], "deadbe0f", ["deadbe0", "dead-be0f"]),
        ([f"user{'x' * (number % 30)}{number}@example.org" for number in range(300)], "bo1@example.org", ["bo1.org"]),
    ],
    ids=["dates", "codes", "hashes", "addresses"],
)
def test_a_form_is_learnt_beside_a_few_texts_that_lack_it(texts, right, wrong):
    form = usual_form(dict.fromkeys([*texts, *wrong], 1))
    assert has_form(right, form)
    assert not any(has_form(text, form) for text in wrong)


def test_names_and_prose_have_no_form():
    assert not usual_form(dict.fromkeys(["Chicago", "New York", "a parcel came late", "St. Louis"], 50))


@pytest.mark.parametrize(
    ("texts", "right", "wrong"),
    [
        (DATES, "2028-02-29", ["2026-02-30", "2026-13-01"]),
        ([f"{date[8:]}/{date[5:7]}/{date[:4]}" for date in DATES], "31/01/2026", ["01/31/2026", "31/11/2026"]),
    ],
)
def test_a_day_that_does_not_exist_is_no_time(texts, right, wrong):
    assert list(are_times([right, *wrong], usual_time_format([*texts, *wrong]))) == [True, False, False]


@pytest.mark.parametrize(
    ("text", "other_rows", "meant"),
    [
        ("Chicgao", 5, "Chicago"),
        ("Chcago", 0, "Chicago"),
        ("CHICAGO", 3, "Chicago"),
        ("Chicago", 299, None),
        ("Chicgao", 30, None),
        ("Boston", 0, None),
        ("GH7", 0, None),
        ("Harlem South", 0, None),
        ("Manhattanville", 4, None),
    ],
)
def test_only_a_rare_text_near_a_common_one_misspells_it(text, other_rows, meant):
    (position,) = Speller(list(PLACES), list(PLACES.values())).meant([text], other_rows)
    assert (list(PLACES)[position] if position >= 0 else None) == meant
