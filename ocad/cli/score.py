"""`ocad-score`. It never imports Lightning or Hydra."""

import logging
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from ocad.atomic import write_json
from ocad.cli.arguments import Items, keyword_command, load_detector, refuse_overwriting
from ocad.cli.console import Exit
from ocad.errors import InputError
from ocad.settings import Count, Fraction, Natural
from ocad.tables import ReadOptions, find_files, read_chunks
from ocad.tables.options import DecimalMark, Separator, TextEncoding
from ocad.tables.writer import STANDARD_OUTPUT, check_writable, table_writer

if TYPE_CHECKING:
    from ocad.scoring.tally import Tally

log = logging.getLogger(__name__)


def run(
    *,
    detector: Path,
    input: Items,
    output: Path = STANDARD_OUTPUT,
    fpr: Fraction | None = None,
    keep: Items | None = None,
    explain: Natural = 0,
    top: Count | None = None,
    by: Items | None = None,
    summary: Path | None = None,
    fail_on_alert: bool = False,
    separator: Separator | None = None,
    decimal: DecimalMark | None = None,
    header: bool | None = None,
    encoding: TextEncoding | None = None,
    sheet: str | None = None,
    quotes: bool = True,
    device: str = "cpu",
    config_dir: str | None = None,
) -> Exit:
    """Score tables or packet captures of any size with a saved detector.

    Keys:
      detector=PATH        the detector file or its run folder
      input=FILE           a table or a capture; also a list, a quoted glob, or - for standard input
      output=FILE          .csv, .tsv, .csv.gz or .parquet (default: standard output)
      fpr=RATE             another false-alarm rate than the detector's
      keep=[COLUMN,...]    input columns to copy, beside the identifiers, addresses and times
      explain=K            the K columns most to blame for each alert
      top=N                only the N worst alerts, worst first, with their file and line
      by=[COLUMN,...]      one row for each group: its worst alert, and how many it has
      summary=FILE.json    the closing counts, for a script
      fail_on_alert=true   exit with 3 if any row is flagged
      device=cuda          score on a GPU, such as cuda or cuda:1 (default: cpu)
      --config-dir DIR     the folder with your own model, if the detector has one
      separator= decimal= header= encoding= sheet= quotes=    for a file that reads in two ways

    Examples:
      ocad-score detector=my-run input=today.csv output=scores.csv
      ocad-score detector=my-run input='logs/*.log.gz' output=alerts.csv top=20 explain=3 by=[id.orig_h]
      tcpdump -U -w - | ocad-score detector=my-run input=-

    Exit codes: 0 done, 2 bad input, 1 any other failure, 3 alerts found.
    """
    paths = find_files(input)
    outputs = [output, summary] if summary else [output]
    refuse_overwriting(outputs, [*paths, detector, detector / "detector.safetensors"])
    check_writable(output)
    if summary == STANDARD_OUTPUT:
        raise InputError("summary=- names no file. The same counts always go to standard error.")
    if summary:
        check_writable(summary, table=False)
    from ocad.scoring.alerts import Scored, score_stream, with_reasons
    from ocad.scoring.shortlist import shortlist
    from ocad.scoring.tally import Tally

    loaded = load_detector(detector, config_dir).with_fpr(fpr).to(device)
    if explain > len(loaded.encoder.columns):
        raise InputError(f"explain={explain}: the detector has only {len(loaded.encoder.columns)} columns.")
    tally, listed = Tally(loaded), bool(top or by)
    options = ReadOptions(separator, decimal, header, encoding, sheet, quotes, usual_decimal=loaded.encoder.decimal)
    chunks = loaded.stage(read_chunks(paths, options, on_header_only=loaded.encoder.match))
    kept = list(dict.fromkeys([*(by or ()), *(keep or ())]))
    stream: Iterable[Scored] = score_stream(loaded, chunks, tally, kept, located=listed)
    with table_writer(output) as write:
        for scored in [shortlist(stream, top, by or ())] if listed else stream:
            write(with_reasons(scored, loaded, explain))
    if summary:
        write_json(summary, tally.to_json())
    _conclude(tally)
    return Exit.ALERTS if fail_on_alert and tally.alerts else Exit.DONE


def _conclude(tally: "Tally") -> None:
    fpr, share = tally.calibration.fpr, tally.alerts / max(tally.rows, 1)
    counts = f"Scored {tally.rows:,} rows and flagged {tally.alerts:,} ({share:.2%})."
    print(f"{counts} If all were normal, fpr={fpr:.3g} would flag about {fpr * tally.rows:,.0f}.", file=sys.stderr)
    for remark in [*tally.calibration.caveats(), *tally.remarks()]:
        log.warning(remark)
    if tally.drifts:
        print(
            "Warning: far more rows are flagged than fpr predicts. Either many are anomalies, or normal rows have "
            "drifted.\nIf they have, reset the threshold on newer normal rows with ocad-calibrate, or train again.",
            file=sys.stderr,
        )


main = keyword_command(run)
