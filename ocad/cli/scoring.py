"""The keys of `ocad-score`, and what it does with them. It never imports Lightning or Hydra."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ocad.cli.arguments import Items, keyword_command, load_detector
from ocad.cli.console import Exit
from ocad.cli.outputs import Outputs, conclude
from ocad.cli.watch import watch
from ocad.features.times.clock import Duration, microseconds
from ocad.settings import Count, Fraction, Natural
from ocad.tables import find_files
from ocad.tables.options import read_options
from ocad.tables.writer import STANDARD_OUTPUT, is_stream
from ocad.triage.page.command import Source
from ocad.watch.inputs import Watched
from ocad.watch.launch import admit_hangups

if TYPE_CHECKING:
    from ocad.detector.screening import Screening

_MOST_THREADS = 4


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
    alerts_only: bool = False,
    follow: bool = False,
    state: Path | None = None,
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
      report=FILE.html     a page that says what happened, on which alerts can be searched and marked
      allow=FILE           raise no alert for these: a line for each address, range, entity or COLUMN=VALUE
      adapt=true           let what is normal move with the stream, so that a lasting change is one incident
      alerts_only=true     write only the rows that are flagged
      follow=true          go on as the last input grows and is rotated, and add to the output until stopped.
                           Of a glob, it follows the newest file. SIGHUP loads the detector and the allow list again
      state=FILE           remember what has been scored, and go on from there next time. With follow=true the
                           default is the output's name with .state, and state=none keeps none
      wait=TIME            how long a live window waits for late records (default: as training showed)
      bad_rows=skip        count and name damaged rows, and go on (default: stop, but skip with follow or state)
      summary=FILE.json    the closing counts, for a script
      fail_on_alert=true   exit with 3 if any row is flagged
      device=cuda          score on a GPU, such as cuda or cuda:1 (default: cpu)
      --config-dir DIR     the folder with your own model, if the detector has one
      separator= decimal= header= encoding= sheet= quotes= records= year=    for a file that reads in two ways
      pattern= gap_words=[WORD,...]    as in training, whose own the detector remembers

    Examples:
      ocad-score detector=my-run input=today.csv output=scores.csv
      ocad-score detector=my-run input='logs/*.log.gz' output=alerts.csv top=20 explain=3 by=[id.orig_h]
      ocad-score detector=my-run input=conn.log output=alerts.jsonl follow=true alerts_only=true
      tcpdump -U -w - | ocad-score detector=my-run input=-

    Exit codes: 0 done, 2 bad input, 1 any other failure, 3 alerts found.
    """
    state = _state(state, follow, output, input)
    outputs = Outputs(output, episodes, report, summary, by or (), keep or (), top, explain, alerts_only, state, follow)
    if outputs.is_added_to:
        inputs = Watched.of(input, outputs.files, follow, has_begun=bool(state and state.exists()))
        paths, reading = inputs.present(), {"bad_rows": "skip"} | reading
    else:
        admit_hangups()
        paths = find_files(input)
    options = read_options(**reading)
    outputs.check(paths, [detector, detector / "detector.safetensors", *([allow] if allow else [])])
    waiting = None if wait is None else microseconds(wait)
    keys = {"detector": detector, **reading, **({"config_dir": config_dir} if config_dir else {})}
    keys |= {"rotated": "true"} if outputs.is_added_to else {}
    source = Source(paths, input, [f"{key}={value}" for key, value in keys.items()])

    def load() -> "Screening":
        from ocad.detector.screening import Screening

        loaded = load_detector(detector, config_dir).with_fpr(fpr).to(device)
        outputs.check_for(loaded, wait)
        return Screening(loaded, options, by or (), keep or (), allow, adapt, is_for_page=outputs.needs_cases)

    if outputs.is_added_to:
        alerts = watch(inputs, outputs, source, load, waiting, partial(_share_threads, device))
    else:
        screening = load()
        outputs.write(screening, source, waiting, _share_threads(device))
        conclude(screening)
        alerts = screening.tally.counts.alerts
    return Exit.ALERTS if fail_on_alert and alerts else Exit.DONE


def _state(named: Path | None, follow: bool, output: Path, inputs: list[str]) -> Path | None:
    """A pipe cannot be read again, and has nothing beside it."""
    if named:
        return None if str(named) == "none" else named
    if follow and not any(map(is_stream, [output, *map(Path, inputs)])):
        return output.with_name(f"{output.name}.state")
    return None


def _share_threads(device: str) -> int:
    """A thread for each chunk keeps all cores busy. torch's own would wait for each other, and for the reading."""
    import torch

    available = torch.get_num_threads()
    if available == 1 or torch.device(device).type != "cpu":
        return 0
    threads = min(available, _MOST_THREADS)
    torch.set_num_threads(available // threads)
    return threads


score = keyword_command(run)
