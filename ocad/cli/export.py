"""`ocad-export`."""

from pathlib import Path

from ocad.atomic import replacing
from ocad.cli.arguments import keyword_command, load_detector, refuse_overwriting
from ocad.cli.console import Exit, complain, say
from ocad.errors import InputError, listing, needing_extra
from ocad.features.digests import is_digest
from ocad.settings import Fraction
from ocad.tables.writer import STANDARD_OUTPUT, check_writable

_STAGES = {
    "windows": "The graph starts from a window's features, as ocad-extract detector= writes them. It reads no logs.",
    "records": "The graph starts from a row's features, as ocad-extract detector= writes them.",
    "packets": "The graph starts from a packet's features, as ocad-extract writes them. It does not read captures.",
}


def run(*, detector: Path, output: Path, fpr: Fraction | None = None, config_dir: str | None = None) -> Exit:
    """Write a detector as one ONNX graph, from raw columns to score, p_value and anomaly.

    Keys:
      detector=PATH      the detector file or its run folder
      output=FILE.onnx   it is written only if its scores agree with ocad's
      fpr=RATE           another false-alarm rate than the detector's
      --config-dir DIR   the folder with your own model, if the detector has one

    Example:
      ocad-export detector=my-run output=model.onnx
    """
    if output == STANDARD_OUTPUT:
        raise InputError("output=- names no file. Give one such as model.onnx.")
    refuse_overwriting([output], [detector])
    check_writable(output, table=False)
    loaded = load_detector(detector, config_dir).with_fpr(fpr)
    if hidden := [column.name for column in loaded.encoder.columns if any(map(is_digest, column.categories))]:
        raise InputError(
            f"{detector} knows categories of {listing(hidden, most=3)} only by digests, which ONNX cannot work out.\n"
            "Export the detector that this is a copy of."
        )
    with needing_extra("onnx", "ocad-export"):
        from ocad.detector.contents import starts_from
        from ocad.encoding.cells import CellEncoder
        from ocad.export.agreement import TOLERANCE, compare
        from ocad.export.graph import to_onnx

        graph = to_onnx(loaded).SerializeToString()
    differences = compare(loaded, graph)
    worst = max(differences, key=lambda each: each.size)
    figure = f"{worst.size:.2g} of the scores' deviation"
    if worst.size > TOLERANCE:
        return complain(
            f"On {worst.kind}, the graph differs from ocad by {figure}, over {TOLERANCE:g}. Nothing is written."
        )
    with replacing(output) as scratch:
        scratch.write_bytes(graph)
    say(f"Wrote {output}, with {len(loaded.encoder.columns)} inputs, for fpr={loaded.fpr:.3g}.")
    say(f"On {sum(each.rows for each in differences):,} stored and odd rows, it differs from ocad by {figure} at most.")
    if stage := _STAGES.get(starts_from(loaded)):
        say(stage)
    if isinstance(loaded.encoder, CellEncoder) and (names := loaded.encoder.checked_by_looks):
        say(
            f"To the graph, a new text in {listing(names, most=3)} is only new. ocad also checks its form and spelling."
        )
    if words := loaded.encoder.remembered.gap_words:
        say(f"The graph does not know the gap words {listing(words)}. Give it NaN or an empty text in their place.")
    return Exit.DONE


main = keyword_command(run)
