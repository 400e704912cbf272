"""`ocad-calibrate`."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from ocad.cli.arguments import Items, keyword_command, load_detector, refuse_overwriting
from ocad.cli.console import Exit, say
from ocad.errors import InputError
from ocad.settings import Fraction
from ocad.tables import Chunk, find_files, read_chunks
from ocad.tables.names import match_names
from ocad.tables.options import read_options
from ocad.tables.writer import check_writable

log = logging.getLogger(__name__)


def run(
    *,
    detector: Path,
    input: Items,
    output: Path,
    fpr: Fraction | None = None,
    overwrite: bool = False,
    config_dir: str | None = None,
    **reading: Any,
) -> Exit:
    """Reset a detector's threshold on newer normal rows, without training it again.

    Keys:
      detector=PATH      the detector file or its run folder
      input=FILE         rows that are all normal and that training never saw; also a list, a glob or -
      output=FILE        the new detector
      fpr=RATE           its false-alarm rate (default: the old one's)
      bad_rows=skip      name damaged rows, and go on (default: stop)
      overwrite=true     replace an output that exists
      --config-dir DIR   the folder with your own model, if the detector has one
      separator= decimal= header= encoding= sheet= quotes= records=    for a file that reads in two ways
      pattern= gap_words=[WORD,...]    as in training, whose own the detector remembers

    Example:
      ocad-calibrate detector=my-run input=last-week.csv output=this-week.safetensors
    """
    paths, options = find_files(input), read_options(**reading)
    refuse_overwriting([output], paths, writes_detector=True)
    check_writable(output)
    if output.exists() and not overwrite:
        raise InputError(f"{output} exists. Choose another name, or pass overwrite=true to replace it.")

    from ocad.detector.detector import warn_if_alerts

    old = load_detector(detector, config_dir).with_fpr(fpr)
    options = old.like_training(options)
    new = old.with_threshold_from(old.stage(_refusing_alerts(read_chunks(paths, options), old.reader.names)))
    warn_if_alerts(old, new)
    new.save(output)
    for caveat in new.calibration.caveats():
        log.warning(caveat)
    scores = new.calibration.scores
    flagged = old.calibration.flags(scores).mean()
    say(f"Calibrated on {len(scores):,} rows, of which the old threshold flagged {flagged:.2%}.")
    say(f"The threshold for fpr={new.fpr:.3g} moves from {old.threshold:.4g} to {new.threshold:.4g}. Saved {output}")
    return Exit.DONE


def _refusing_alerts(chunks: Iterable[Chunk], needed: Sequence[str]) -> Iterator[Chunk]:
    """Where the output has kept all features it can be read, and the share that is flagged tells more."""
    for chunk in chunks:
        is_output = {"score", "p_value", "anomaly"} <= set(chunk.names)
        if is_output and len(match_names(needed, chunk.names)) < len(needed):
            raise InputError(
                f"{chunk.source} is an output of ocad-score, and calibration needs a sample of all normal rows.\n"
                "If these are false alerts, add a column verdict, and train again with data.feedback."
            )
        yield chunk


main = keyword_command(run)
