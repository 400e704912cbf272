"""The graph: an input for each column, the coding of each categorical one, and the traced pipeline."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace

import onnx
import torch
from onnx import TensorProto, compose, helper
from onnxscript import optimizer

from ocad.detector import Detector
from ocad.detector.contents import starts_from
from ocad.encoding import Column
from ocad.errors import InputError
from ocad.export.categories import coder
from ocad.export.pipeline import Pipeline
from ocad.version import __version__

OUTPUTS = ("score", "p_value", "anomaly")
_OPSET, _ML_OPSET, _IR_VERSION = 20, 4, 9
_OURS = "ocad/"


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
