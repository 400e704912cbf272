"""From a category's text to its code, in ONNX. It must do what `category_name` and `Column.code` do."""

import re
from typing import Any

import onnx
from onnx import TensorProto, helper

from ocad.encoding import UNSEEN, Column
from ocad.tables.cells import GAPS, category_name, meaning

_BOOLEANS = ("0", "1", "true", "false", "t", "f", "yes", "no")
_WHOLE_NUMBER = r"\s*(?:[+-]?\d{1,15}(?:\.0*)?|0[xX][0-9a-fA-F]{1,8})\s*"
_NO_NUMBER = str(-(10**15))


def coder(column: Column, text: str, code: str) -> list[onnx.NodeProto]:
    """Nodes from the tensor `text` to the tensor `code`.

    A word is looked up in each spelling that training had or that a program is likely to give. Failing that, a whole
    number is looked up by its value, since it has too many spellings: `7`, `007`, `7.0`, `0x7`.
    """
    words = {form for word in (*GAPS, *_BOOLEANS) for form in (word, word.upper(), word.title())} | {"NaN"}
    by_word = {word: column.code(category_name(word)) for word in sorted({*column.categories, *words})}
    by_word |= {spelling: column.code(category) for spelling, category in column.spellings}
    numbers = [meaning(category) for category in column.categories]
    numbers += map(str, range(1 << 16)) if column.kind == "port" else []
    by_number = {int(each): column.code(each) for each in numbers if re.fullmatch(r"-?[0-9]{1,15}", each)}

    def node(operator: str, inputs: list[str], output: str, **attributes: Any) -> onnx.NodeProto:
        return helper.make_node(operator, inputs, [output], **attributes)

    def lookup(table: dict[Any, int], keys: str, source: str, output: str) -> onnx.NodeProto:
        known = {key: found for key, found in table.items() if found != UNSEEN}
        lists = {keys: list(known), "values_int64s": list(known.values())}
        return node("LabelEncoder", [source], output, domain="ai.onnx.ml", default_int64=UNSEEN, **lists)

    word, is_number, none, digits, value, whole, number, is_new, either = (f"{code} {step}" for step in range(9))
    if not by_number:
        return [lookup(by_word, "keys_strings", text, word), node("Cast", [word], code, to=TensorProto.DOUBLE)]
    return [
        lookup(by_word, "keys_strings", text, word),
        node("RegexFullMatch", [text], is_number, pattern=_WHOLE_NUMBER),
        node("Constant", [], none, value_string=_NO_NUMBER),
        node("Where", [is_number, text, none], digits),
        node("Cast", [digits], value, to=TensorProto.DOUBLE),
        node("Cast", [value], whole, to=TensorProto.INT64),
        lookup(by_number, "keys_int64s", whole, number),
        node("Constant", [], f"{code} unseen", value_int=UNSEEN),
        node("Equal", [word, f"{code} unseen"], is_new),
        node("Where", [is_new, number, word], either),
        node("Cast", [either], code, to=TensorProto.DOUBLE),
    ]
