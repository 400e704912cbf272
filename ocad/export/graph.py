"""The graph: an input for each column, the coding of each categorical one, and the traced pipeline."""

import logging
import re
import unicodedata
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
import onnx
import torch
from onnx import TensorProto, compose, helper, numpy_helper
from onnxscript import optimizer

from ocad.detector import Detector
from ocad.detector.contents import starts_from
from ocad.encoding import UNSEEN, Column
from ocad.errors import InputError
from ocad.export.pipeline import Pipeline
from ocad.tables.cells import GAPS, category_name, meaning
from ocad.version import __version__

OUTPUTS = ("score", "p_value", "anomaly")
_OPSET, _ML_OPSET, _IR_VERSION = 20, 4, 9
_OURS = "ocad/"
_BOOLEANS = ("0", "1", "true", "false", "t", "f", "yes", "no")
_DECIMAL = r"[+-]?(?:[0-9]{1,15}(?:\.[0-9]{0,20})?|\.[0-9]{1,20})(?:[eE][+-]?[0-9]{1,2})?"
_NUMBER = rf"\s*(?:{_DECIMAL}|0[xX][0-9a-fA-F]{{1,8}})\s*"


def input_name(column: Column) -> str:
    """An input cannot have an output's name.

    ONNX cannot work out a mask. Under the column's own name, raw secrets would all pass for new categories.
    """
    if column.has_secrets:
        return f"masked_{column.name}"
    return f"input_{column.name}" if column.name in OUTPUTS else column.name


def to_onnx(detector: Detector) -> onnx.ModelProto:
    traced = compose.add_prefix(_traced(detector), _OURS)
    inputs, nodes, columns = [], [], []
    for position, column in enumerate(detector.encoder.columns):
        name, step = input_name(column), f"{_OURS}column {position}"
        inputs.append(
            helper.make_tensor_value_info(
                name, TensorProto.DOUBLE if column.is_scalar else TensorProto.STRING, ["rows"]
            )
        )
        if not column.is_scalar:
            nodes += coder(column, name, f"{step} code")
            name = f"{step} code"
        nodes.append(helper.make_node("Unsqueeze", [name, f"{_OURS}second axis"], [step]))
        columns.append(step)
    nodes.append(helper.make_node("Concat", columns, [traced.graph.input[0].name], axis=1))
    nodes += traced.graph.node
    outputs = []
    for name, inner in zip(OUTPUTS, traced.graph.output, strict=True):
        nodes.append(helper.make_node("Identity", [inner.name], [name]))
        outputs.append(helper.make_tensor_value_info(name, inner.type.tensor_type.elem_type, ["rows"]))
    weights = [*traced.graph.initializer, helper.make_tensor(f"{_OURS}second axis", TensorProto.INT64, [1], [1])]
    graph = helper.make_graph(nodes, "ocad detector", inputs, outputs, weights)
    for part in (*graph.node, *graph.initializer):  # the exporter notes the path of each line of Python
        del part.metadata_props[:]
    opsets = [helper.make_opsetid("", _OPSET), helper.make_opsetid("ai.onnx.ml", _ML_OPSET)]
    model = helper.make_model(
        graph, opset_imports=opsets, ir_version=_IR_VERSION, producer_name="ocad", producer_version=__version__
    )
    facts = {"fpr": repr(detector.fpr), "threshold": repr(detector.threshold), "input": starts_from(detector)}
    helper.set_model_props(model, facts)
    onnx.checker.check_model(model)
    return model


def _traced(detector: Detector) -> onnx.ModelProto:
    network = deepcopy(detector.scorer.network).cpu().float().requires_grad_(False)
    pipeline = Pipeline(replace(detector, scorer=replace(detector.scorer, network=network))).eval()
    example = torch.zeros(5, len(detector.encoder.columns), dtype=torch.float64)
    try:
        with _quietly():
            program = torch.onnx.export(
                pipeline,
                (example,),
                dynamo=True,
                optimize=False,
                opset_version=_OPSET,
                dynamic_shapes=({0: "rows"},),
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().splitlines()[0][:200]
        raise InputError(f"torch cannot export the network {network.kind} to ONNX.\n{cause}") from error
    assert program is not None
    # Not the whole optimiser, whose rewriting loses the bounds of a value that is clipped twice.
    optimizer.fold_constants(program.model)
    optimizer.remove_unused_nodes(program.model)
    return program.model_proto


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter remarks on packages that are not installed, and on its own internals."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)


def coder(column: Column, text: str, code: str) -> list[onnx.NodeProto]:
    """Nodes from the tensor `text` to the tensor `code`. They must do what `category_name` and `Column.code` do.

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
        known = {key: found for key, found in table.items() if found != UNSEEN} or dict(islice(table.items(), 1))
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
