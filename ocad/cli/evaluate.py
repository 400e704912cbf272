"""`ocad-evaluate`."""

import shlex
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import DictConfig

from ocad.access import create
from ocad.cli.application import run_application
from ocad.cli.arguments import load_detector, split_config_dir
from ocad.cli.console import Exit, command, say, show_metrics
from ocad.errors import InputError
from ocad.runs.config import explaining, output_folder
from ocad.runs.folder import RunFolder

if TYPE_CHECKING:
    from ocad.detector import Detector

_MARK = ".evaluation"


@command
def main() -> Exit:
    if {"-m", "--multirun"}.intersection(sys.argv):
        raise InputError("ocad-evaluate takes one detector. To compare runs, use ocad-report runs=FOLDER.")
    detector = _named_detector()
    if detector and detector.origin.data and not any(argument.startswith("data=") for argument in sys.argv):
        first = next(index for index, argument in enumerate(sys.argv) if argument.startswith("detector="))
        sys.argv.insert(first, f"data={detector.origin.data}")
    run_application("evaluate", lambda config: evaluate(detector, config))
    return Exit.DONE


def _named_detector() -> "Detector | None":
    """Read before Hydra composes, since the detector says which data set's keys exist."""
    named = [argument for argument in sys.argv if argument.startswith("detector=")]
    if not named:
        return None
    with explaining():
        path = OverridesParser.create().parse_override(named[-1]).value()
    return load_detector(str(path), split_config_dir(sys.argv)[0])


def _files(keys: Mapping[str, Any]) -> set[Path]:
    """Those of `data.test`, by any of their paths."""
    named = keys.get("test") or []
    return {Path(str(each)).expanduser().resolve() for each in (named if isinstance(named, list) else [named])}


def evaluate(detector: "Detector | None", config: DictConfig) -> None:
    if detector is None:
        raise InputError("Name the detector, as detector=RUN_FOLDER or detector=FILE.safetensors.")
    from ocad.data import DataModule
    from ocad.evaluation.results import Results
    from ocad.runs.config import Settings
    from ocad.runs.plan import build, build_measures
    from ocad.runs.results import all_metrics, save_results, warn_of_oddities
    from ocad.triage.verdicts import refuse_if_judged

    hydra = HydraConfig.get()
    if not hydra.runtime.choices.get("data"):
        raise InputError("This detector does not say what it was trained on. Name the test rows with data=.")
    settings = Settings.of(config, hydra)
    if type(fpr := settings.config["fpr"]) not in (float, int, type(None)):
        raise InputError(f"fpr={fpr} is not a number. For 5% of normal rows, pass 0.05.")
    detector, origin = detector.with_fpr(fpr), detector.origin
    same_data = settings.config["choices"]["data"] == origin.data
    given = {override.lstrip("+").partition("=")[0] for override in hydra.overrides.task}
    if same_data:
        of_training = {"sampler", "sampler_args", "download"}
        if "data.test" in given and _files(settings.config["data"]) != _files(origin.settings):  # so none was known
            of_training |= {"known", "seen"}
        for key in origin.settings.keys() - of_training:
            if f"data.{key}" not in given:
                settings.config["data"][key] = origin.settings[key]
    folder = RunFolder(output_folder(config, hydra))
    if folder.status():
        raise InputError(f"{folder.path} holds a training run, whose results would be lost. Choose another output_dir.")
    folder.check_is_ours(_MARK)
    refuse_if_judged(folder.path / "scores.csv")
    measures = build_measures(settings)
    data = build(settings, "data", DataModule, seed=origin.seed)
    data.borrow((detector.encoder, detector.stage))
    as_trained = same_data and not any(key.startswith("data.") for key in given)
    if as_trained and origin.test_rows not in (None, data.test.fingerprint()):
        raise InputError(
            f"{data.test.rows.table.source} has changed since training, so the held-out rows cannot be found again.\n"
            "Name rows that training never saw, with data=table data.test=FILE."
        )
    results = Results.of(detector, data.test, tuple(origin.seen))
    metrics = all_metrics(results, detector, data, measures)
    warn_of_oddities(results, metrics, detector.stage)
    with folder.locked():
        create(folder.path / _MARK)
        save_results(results, metrics, folder.path, data)
    show_metrics(metrics)
    say(f"\nResults are in {shlex.quote(str(folder.path))}")
