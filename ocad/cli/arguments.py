"""`key=value` arguments for the commands that are not Hydra applications. A value needs no quoting of its own."""

import inspect
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from pydantic import BeforeValidator

from ocad.cli.console import Exit, command
from ocad.errors import InputError, suggestion
from ocad.extensions import import_from, import_models
from ocad.settings import checked
from ocad.tables.options import read_options
from ocad.tables.writer import is_stream
from ocad.triage.verdicts import refuse_if_judged
from ocad.watch.claims import refuse_if_claimed

if TYPE_CHECKING:
    from ocad.detector import Detector

_RUN_FILES = (
    *("config.yaml", "status.json", "metrics.json", "scores.csv", "history.csv", "train.log", "last.ckpt", "best.ckpt"),
    *("precision_recall.png", "score_histogram.png", "score_timeline.png"),
)


def _items(value: str) -> list[str]:
    """`[a,b]` is a list. Anything else is one item, and so is the name of a file that exists."""
    if not (value.startswith("[") and value.endswith("]")) or Path(value[:255]).exists():
        return [value]
    return [item.strip().strip("'\"") for item in value[1:-1].split(",") if item.strip()]


Items = Annotated[list[str], BeforeValidator(_items)]


def split_config_dir(arguments: Sequence[str]) -> tuple[str | None, list[str]]:
    """The folder after Hydra's flag for a user's own configs, and all other arguments."""
    folder, others, remaining = None, [], iter(arguments)
    for argument in remaining:
        flag, _, value = argument.partition("=")
        if flag not in ("--config-dir", "-cd"):
            others.append(argument)
        elif folder := value or next(remaining, None):
            import_from(folder)
        else:
            raise InputError("--config-dir needs a folder after it.")
    return folder, others


def load_detector(path: str | Path, config_dir: str | None) -> "Detector":
    from ocad.detector.detector import Detector, UnknownNetworkError

    try:
        return Detector.load(path)
    except UnknownNetworkError:
        if config_dir is None:
            raise
    import_models(config_dir)
    return Detector.load(path)


def keyword_command(run: Callable[..., Exit]) -> Callable[[], None]:
    """Its keywords, with those of `read_options` for `**reading`, are the keys. Its docstring is the help."""

    def main() -> Exit:
        keys, given = dict(inspect.signature(run).parameters), {}
        if keys.pop("reading", None):
            keys |= inspect.signature(read_options).parameters
        if {"-h", "--help"}.intersection(sys.argv):
            print(inspect.getdoc(run))
            return Exit.DONE
        folder, arguments = split_config_dir(sys.argv[1:])
        for argument in [*arguments, f"config_dir={folder}"] if folder else arguments:
            key, equals, value = argument.partition("=")
            if not equals or not value:
                raise InputError(f"{argument} is not of the form key=value. See --help.")
            if key not in keys:
                raise InputError(f"{key} is not a known key. {suggestion(key, keys)}")
            if key in given:
                raise InputError(f"{key} is given twice. For several values, write {key}=[first,second].")
            given[key] = value
        if missing := [key for key, each in keys.items() if each.default is each.empty and key not in given]:
            raise InputError(f"Give {' and '.join(f'{key}=' for key in missing)}. See --help for examples.")
        return checked(run)(**given)

    return command(main)


def refuse_overwriting(
    outputs: Sequence[Path],
    inputs: Sequence[Path],
    writes_detector: bool = False,
    added_to: Sequence[Path] = (),
    copies_verdicts: bool = False,
) -> None:
    """A watch claims the outputs that are `added_to` itself. `copies_verdicts` is about the input's own."""
    for position, output in enumerate(outputs):
        if str(output) == "-":
            continue
        real = output.resolve()
        if real.name in _RUN_FILES and (real.parent / "status.json").exists():
            raise InputError(f"{output} is a training run's own file, and would be lost. Choose another name.")
        if any(_is_same(output, other) for other in [*inputs, *outputs[:position]]):
            raise InputError(f"{output} is also an input or another output, and would be lost. Choose another name.")
        if not writes_detector and _is_detector(real):
            raise InputError(f"{output} is a detector, and would be lost. Choose another name.")
        if output in added_to or is_stream(output):
            continue
        refuse_if_judged(output, copies_verdicts)
        refuse_if_claimed(output)


def _is_same(output: Path, other: Path) -> bool:
    """`-` is whichever file standard input has been redirected from."""
    if str(other) != "-":
        return output.resolve() == other.resolve()
    try:
        return output.is_file() and os.path.samestat(output.stat(), os.fstat(sys.stdin.fileno()))
    except OSError:  # standard input is no file at all
        return False


def _is_detector(path: Path) -> bool:
    """A safetensors file starts with its header's length, and then the header."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(10)[4:] == b'\0\0\0\0{"'
