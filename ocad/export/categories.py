"""From a category's text to its code, in ONNX. It must do what `category_name` and `Column.code` do."""

import re
import unicodedata
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from ocad.encoding import UNSEEN, Column
from ocad.tables.cells import GAPS, category_name, meaning

_BOOLEANS = ("0", "1", "true", "false", "t", "f", "yes", "no")
_DECIMAL = r"[+-]?(?:[0-9]{1,15}(?:\.[0-9]{0,20})?|\.[0-9]{1,20})(?:[eE][+-]?[0-9]{1,2})?"
_NUMBER = rf"\s*(?:{_DECIMAL}|0[xX][0-9a-fA-F]{{1,8}})\s*"


def coder(column: Column, text: str, code: str) -> list[onnx.NodeProto]:
    """Nodes from the tensor `text` to the tensor `code`.

    A word is looked up in each spelling that training had or that a program is likely to give. Failing that, a
    number is looked up by its value, since it has too many spellings: `7`, `007`, `7.0`, `0x7`.
    """
    words = {form for word in (*GAPS, *_BOOLEANS) for form in (word, word.upper(), word.title())} | {"NaN"}
    words |= {unicodedata.normalize("NFD", category) for category in column.categories}
    by_word = {word: column.code(category_name(word)) for word in sorted({*column.categories, *words})}
    by_word |= {spelling: column.code(category) for spelling, category in column.spellings}
    numbers = [meaning(category) for category in column.categories]
    numbers += map(str, range(1 << 16)) if column.kind == "port" else []
    by_number = {float(each): column.code(each) for each in numbers if re.fullmatch(_DECIMAL, each)}

    def node(operator: str, inputs: list[str], output: str, **attributes: Any) -> onnx.NodeProto:
        return helper.make_node(operator, inputs, [output], **attributes)

    def lookup(table: dict[Any, int], key_type: type, source: str, output: str) -> onnx.NodeProto:
        known = {key: found for key, found in table.items() if found != UNSEEN}
        tensors = {
            "keys_tensor": numpy_helper.from_array(np.array(list(known), key_type), "keys"),
            "values_tensor": helper.make_tensor("codes", TensorProto.INT64, [len(known)], list(known.values())),
            "default_tensor": helper.make_tensor("unseen", TensorProto.INT64, [1], [UNSEEN]),
        }
        return node("LabelEncoder", [source], output, domain="ai.onnx.ml", **tensors)

    word, is_number, none, digits, value, number, is_new, either = (f"{code} {step}" for step in range(8))
    if not by_number:
        return [lookup(by_word, object, text, word), node("Cast", [word], code, to=TensorProto.DOUBLE)]
    return [
        lookup(by_word, object, text, word),
        node("RegexFullMatch", [text], is_number, pattern=_NUMBER),
        node("Constant", [], none, value_string="1e300"),
        node("Where", [is_number, text, none], digits),
        node("Cast", [digits], value, to=TensorProto.DOUBLE),
        lookup(by_number, float, value, number),
        node("Constant", [], f"{code} unseen", value_int=UNSEEN),
        node("Equal", [word, f"{code} unseen"], is_new),
        node("Where", [is_new, number, word], either),
        node("Cast", [either], code, to=TensorProto.DOUBLE),
    ]
