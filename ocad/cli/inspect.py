"""`ocad-inspect`."""

from json import dumps
from pathlib import Path
from typing import Any

from ocad.access import narrow
from ocad.cli.arguments import keyword_command, load_detector
from ocad.cli.console import Exit, print_table, say
from ocad.errors import InputError, listing
from ocad.features.digests import is_digest
from ocad.tables.writer import STANDARD_OUTPUT, check_writable


def run(*, detector: Path, json: bool = False, share: Path | None = None, config_dir: str | None = None) -> Exit:
    """Show what a detector's file holds.

    Keys:
      detector=PATH      the detector file or its run folder
      json=true          print it as JSON, with every category
      share=FILE         write a copy without its entities' names and its training data's paths, and show that copy
      --config-dir DIR   the folder with your own model, if the detector has one

    Examples:
      ocad-inspect detector=my-run
      ocad-inspect detector=my-run share=for-others.safetensors
    """
    if share:
        check_writable(share, table=False)
        if share.exists():
            raise InputError(f"{share} exists, and would be lost. Choose another name.")
    from ocad.detector.contents import contents
    from ocad.detector.sharing import for_sharing

    loaded = load_detector(detector, config_dir)
    if share:
        loaded, detector = for_sharing(loaded), share
        loaded.save(share)
    found = contents(loaded, detector)
    narrow(STANDARD_OUTPUT)
    if json:
        say(dumps(found, indent=2))
    else:
        _show(found)
    return Exit.DONE


def _show(found: dict[str, Any]) -> None:
    network, versions, rows = found["network"], found["versions"], found["training_rows"]
    settings = {key: value for key, value in network["settings"].items() if not isinstance(value, dict)}
    sizes = ", ".join(f"{key}={value}" for key, value in settings.items())
    say(f"Model: {found['model']} ({sizes}), with the guard {'on' if network['guard'] else 'off'}")
    say(f"Versions: format {versions['format']}, written by ocad {versions['ocad']}, read by {versions['reader']}")
    if windows := found["windows"]:
        length = windows["seconds"] and f"{windows['seconds']:g} s of {windows['time']['column']}"
        entity = windows["entity"] if isinstance(windows["entity"], tuple) else [windows["entity"]]
        say(f"Rows: one for each {' and '.join(filter(None, [*entity, length]))}")
        if windows["lateness_seconds"]:
            say(f"Late records: a live window waits at least {windows['lateness_seconds']:.0f} s for them")
    for key, value in found["reading"].items():
        if value:
            say(f"Reads with {key}={value if isinstance(value, str) else list(value)}")
    if context := found["context"]:
        own = _listed(context["with_habits"]) or "none"
        say(f"Context: by {context['time']}, in {context['time_zone'] or 'UTC'}. Entities with their own habits: {own}")
    print_table(["column", "role", "in training"], [_column_row(column) for column in found["columns"]], left=3)
    say(f"Threshold: {found['threshold']:.6g}, for fpr={found['fpr']:.3g}")
    say(f"Rates: from {found['lowest_fpr']:.3g} up, on {found['calibration_rows']:,} calibration rows")
    for rate, threshold in found["thresholds"].items():
        say(f"  fpr={rate} has the threshold {threshold:.6g}")
    kinds = ", ".join(f"{count:,} as {kind.replace('_', ' ')}" for kind, count in rows.items() if count)
    say(f"Training rows in the file: {sum(rows.values()):,} ({kinds or 'none'})")
    say(f"Paths in the file: {', '.join(f'{key}={path}' for key, path in found['paths'].items()) or 'none'}")


def _listed(names: list[str], longest: int | None = None) -> str:
    plain = [name[:longest] or "(gap)" for name in names if not is_digest(name)]
    hidden = len(names) - len(plain)
    return "; ".join(filter(None, [listing(plain, most=5), f"{hidden:,} known by a digest" if hidden else ""]))


def _column_row(column: dict[str, Any]) -> list[str]:
    if "categories" in column:
        return [column["name"], column["role"], _listed(column["categories"], longest=24)]
    if "low" in column:
        span = f"{column['low']:.6g} to {column['high']:.6g} {column['unit']}".rstrip()
        return [column["name"], column["role"], f"{span}, with gaps" if column["has_gaps"] else span]
    return [
        column["name"],
        column["role"],
        "features are made from it" if column["role"] == "measure" else "no feature",
    ]


main = keyword_command(run)
