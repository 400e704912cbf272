"""`ocad-score`. It never imports Lightning or Hydra."""

import logging
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ocad.atomic import write_json
from ocad.cli.arguments import Items, keyword_command, load_detector
from ocad.cli.console import Exit, say
from ocad.cli.outputs import Outputs
from ocad.errors import Interrupted
from ocad.features.times import Duration, microseconds
from ocad.settings import Count, Fraction, Natural
from ocad.tables import find_files
from ocad.tables.options import read_options
from ocad.tables.writer import STANDARD_OUTPUT

if TYPE_CHECKING:
    from ocad.detector.screening import Screening

_NAMED_MOVES = 5
_MOST_THREADS = 4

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
    episodes: Path | None = None,
    report: Path | None = None,
    summary: Path | None = None,
    allow: Path | None = None,
    adapt: bool = False,
    follow: bool = False,
    wait: Duration | None = None,
    fail_on_alert: bool = False,
    device: str = "cpu",
    config_dir: str | None = None,
    **reading: Any,
) -> Exit:
    """Score tables, logs or packet captures of any size with a saved detector.

    Keys:
      detector=PATH        the detector file or its run folder
      input=FILE           a table, a log or a capture; also a folder, a list, a quoted glob, or - for standard input
      output=FILE          .csv, .tsv, .jsonl, .csv.gz or .parquet (default: standard output)
      fpr=RATE             another false-alarm rate than the detector's
      keep=[COLUMN,...]    input columns to copy, beside the identifiers, addresses and times
      explain=K            the K columns most to blame for each alert
      top=N                only the N worst alerts, worst first, with their file and line
      by=[COLUMN,...]      one row for each group: its worst alert, and how many it has. With windows,
                           the entities are ranked by all of theirs
      episodes=FILE        with a time, one row for each run of an entity's alerts
      report=FILE.html     a page with the ranked entities, their timelines and reasons, and what drifted
      allow=FILE           raise no alert for these: a line for each address, range, entity or COLUMN=VALUE
      adapt=true           let what is normal move with the stream, so that a lasting change is one incident
      follow=true          go on as the last input grows and is rotated, and add to the output until stopped
      wait=TIME            how long a live window waits for late records (default: its length, up to 2m)
      bad_rows=skip        count and name damaged rows, and go on (default: stop)
      summary=FILE.json    the closing counts, for a script
      fail_on_alert=true   exit with 3 if any row is flagged
      device=cuda          score on a GPU, such as cuda or cuda:1 (default: cpu)
      --config-dir DIR     the folder with your own model, if the detector has one
      separator= decimal= header= encoding= sheet= quotes=    for a file that reads in two ways

    Examples:
      ocad-score detector=my-run input=today.csv output=scores.csv
      ocad-score detector=my-run input='logs/*.log.gz' output=alerts.csv top=20 explain=3 by=[id.orig_h]
      ocad-score detector=my-run input=conn.log output=alerts.jsonl follow=true bad_rows=skip
      tcpdump -U -w - | ocad-score detector=my-run input=-

    Exit codes: 0 done, 2 bad input, 1 any other failure, 3 alerts found.
    """
    paths, options = find_files(input), read_options(**reading)
    outputs = Outputs(output, episodes, report, summary, by or (), top, explain)
    outputs.check([*paths, detector, detector / "detector.safetensors", *([allow] if allow else [])], follow)
    from ocad.detector.screening import Screening

    loaded = load_detector(detector, config_dir).with_fpr(fpr).to(device)
    outputs.check_for(loaded, follow, wait)
    screening = Screening(loaded, options, by or (), keep or (), allow, adapt)
    threads = _share_threads() if loaded.scorer.device.type == "cpu" else 0
    try:
        outputs.write(screening, paths, follow, None if wait is None else microseconds(wait), threads)
    except Interrupted:
        if follow:  # it is how following ends
            _conclude(screening, summary)
        raise
    _conclude(screening, summary)
    return Exit.ALERTS if fail_on_alert and screening.tally.alerts else Exit.DONE


def _share_threads() -> int:
    """A thread for each chunk keeps all cores busy. torch's own would wait for each other, and for the reading."""
    import torch

    available = torch.get_num_threads()
    if available == 1:
        return 0
    threads = min(available, _MOST_THREADS)
    torch.set_num_threads(available // threads)
    return threads


def _conclude(screening: "Screening", summary: Path | None) -> None:
    if summary:
        write_json(summary, screening.summary())
    say(screening.counts(), sys.stderr)
    for remark in screening.remarks():
        log.warning(remark)
    if screening.tally.drifts:
        lines = [
            "Warning: far more rows are flagged than fpr predicts. Either many are anomalies, or normal rows have "
            "drifted.",
            *(f"  {move}." for move in screening.tally.moves()[:_NAMED_MOVES]),
            screening.tally.advice(),
        ]
        say("\n".join(lines), sys.stderr)


main = keyword_command(run)
