import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ocad import InputError
from ocad.encoding import UNSEEN, Column, Encoder
from ocad.encoding.stored import encoder_from_json, encoder_to_json
from ocad.tables import Role, Table
from ocad.tables.memory import from_memory


def fitted(frame, **roles):
    table = Table.of(frame)
    found = {name: Role.NUMBER if table.is_numeric(name) else Role.CATEGORY for name in table.names}
    return Encoder.fit(table.rows(), found | roles)


def encode(encoder, **columns):
    encoded = encoder.encode(encoder.read(from_memory(pd.DataFrame(columns))))
    return encoded.features.tolist(), encoded.outside.T.tolist()


def test_scalars_come_first_and_then_the_one_hot_blocks():
    encoder = fitted(pd.DataFrame({"kind": ["b", "a", "b"], "size": [10, 20, 50], "flag": [0, 1, 1]}))
    assert [column.kind for column in encoder.columns] == ["categorical", "numeric", "binary"]
    assert encode(encoder, kind=["b"], size=[20], flag=[1]) == ([[0.25, 1, 0, 1]], [[0, 0, 0]])


def test_a_change_in_a_constant_column_shows():
    assert encode(fitted(pd.DataFrame({"x": [7, 7]})), x=[7, 10]) == ([[0], [3]], [[0], [2]])


def test_large_values_with_a_small_range_keep_their_precision():
    assert encode(fitted(pd.DataFrame({"x": [1.5e9, 1.5e9 + 4]})), x=[1.5e9 + 1])[0] == [[0.25]]


def test_an_unseen_category_lies_one_range_outside():
    assert encode(fitted(pd.DataFrame({"x": ["a", "b"]})), x=["c", " a "]) == ([[0.5, 0.5], [1, 0]], [[1], [0]])


def test_a_gap_or_an_infinity_is_evidence_only_if_normal_rows_lack_it():
    encoder = fitted(pd.DataFrame({"holed": [0, 2, 8, np.nan, np.inf], "whole": [0, 2, 2, 2, 8]}))
    features, outside = encode(encoder, holed=[np.nan, np.inf], whole=[np.nan, np.inf])
    assert features == [[0.25, 0.25], [0.25, 0.25]]
    assert outside == [[0, 1], [0, 1e6]]


def test_any_spelling_of_a_gap_is_the_same_category():
    assert encode(fitted(pd.DataFrame({"x": ["-", "web"]})), x=[None, "NA", "-"])[0] == [[1, 0]] * 3


def test_rare_high_ports_share_their_range():
    encoder = fitted(pd.DataFrame({"port": [443] * 10 + [8080] * 10 + [22, 50001, 60002]}), port=Role.PORT)
    assert encoder.columns[0].categories == ("22", "443", "49152-65535", "8080")
    assert encode(encoder, port=[443.0, 55555, 23]) == ([[0, 1, 0, 0], [0, 0, 1, 0], [0.25] * 4], [[0], [0], [1]])


def test_too_many_categories_are_refused():
    with pytest.raises(InputError, match="column x has over 5,000 categories"):
        fitted(pd.DataFrame({"x": [f"v{number}" for number in range(5001)]}))


finite = st.floats(allow_nan=False, allow_infinity=False)


@given(st.lists(st.tuples(finite, st.sampled_from("abc")), min_size=1, max_size=30), st.lists(st.floats(), min_size=1))
def test_fitting_rows_lie_in_the_box_and_any_row_encodes_finitely(rows, others):
    frame = pd.DataFrame(rows, columns=["x", "kind"])
    encoder = encoder_from_json(json.loads(json.dumps(encoder_to_json(fitted(frame)))))
    assert encoder == fitted(frame)
    features, outside = map(np.array, encode(encoder, **frame))
    assert ((features >= 0) & (features <= 1)).all()
    assert (features[:, 1:].sum(axis=1) == 1).all()
    assert not outside.any()
    for part in encode(encoder, x=others, kind=["a"] * len(others)):
        assert np.isfinite(part).all()


def test_a_category_is_found_in_another_programs_spelling():
    column = Column("a", "categorical", categories=("No", "Yes"))
    assert [column.code(name) for name in ("0", "T", "maybe")] == [0, 1, UNSEEN]
