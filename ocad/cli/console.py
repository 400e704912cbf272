"""What every command shares: how it prints, and how it ends."""

import errno
import io
import logging
import os
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from enum import IntEnum
from functools import wraps
from typing import Any, TextIO

from ocad.access import afresh
from ocad.errors import InputError, Interrupted, printable, stop_on_signals
from ocad.garbage import collect_seldom

_NOT_OUR_FAULT = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EACCES, errno.EROFS, errno.ENAMETOOLONG)
_MOST_ALIKE = 3


class Exit(IntEnum):
    DONE = 0
    FAILURE = 1
    BAD_INPUT = 2
    ALERTS = 3


class _Remarks(logging.Handler):
    """Prints each warning once, and leaves the rest to a run's log."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.said: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno == logging.WARNING and (message := record.getMessage()) not in self.said:
            self.said.add(message)
            say(f"Note: {message}", sys.stderr)


def _show_remarks() -> None:
    logger = logging.getLogger("ocad")
    logger.handlers = [_Remarks()]
    logger.setLevel(logging.INFO)


@contextmanager
def _remarks_to(handler: logging.Handler) -> Iterator[None]:
    logger = logging.getLogger("ocad")
    shown, logger.handlers = logger.handlers, [handler]
    try:
        yield
    finally:
        logger.handlers = shown


def hiding_remarks() -> AbstractContextManager[None]:
    return _remarks_to(logging.NullHandler())


class _HeldRemarks(logging.Handler):
    """Keeps warnings by their form, so that the same one about a hundred files takes one line."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.by_form: dict[str, dict[str, None]] = defaultdict(dict)

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno == logging.WARNING:
            self.by_form[str(record.msg)][record.getMessage()] = None


@contextmanager
def remarks_last() -> Iterator[None]:
    """So that they stand at the end of the screen, where they are read."""
    held = _HeldRemarks()
    try:
        with _remarks_to(held):
            yield
    finally:
        for messages in map(list, held.by_form.values()):
            if len(messages) > _MOST_ALIKE:
                messages = [f"{messages[0]} There are {len(messages) - 1:,} more like it."]
            for message in messages:
                say(f"Note: {message}", sys.stderr)


def command(main: Callable[[], Exit]) -> Callable[[], None]:
    """A user's mistake gets its message and no traceback. A fault of ours keeps its traceback."""

    @wraps(main)
    def run() -> None:
        if isinstance(sys.stdout, io.TextIOWrapper):  # cron's locale may not have a column name's letters
            sys.stdout.reconfigure(errors="backslashreplace")
        _show_remarks()
        stop_on_signals()
        collect_seldom()
        try:
            with afresh():
                code = main()
        except InputError as error:
            code = complain(str(error), Exit.BAD_INPUT)
        except Interrupted as stop:
            complain(stop.reason)
            raise
        except BrokenPipeError:  # as after `| head`
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            code = Exit.FAILURE
        except OSError as error:
            if error.errno not in _NOT_OUR_FAULT:
                raise
            code = complain(f"{error.filename or 'The output'} cannot be written or read: {error.strerror}.")
        sys.exit(int(code))

    return run


@contextmanager
def exiting_on_mistakes() -> Iterator[None]:
    """For code that Hydra calls. It would print all the overrides above an exception, or only warn and go on."""
    try:
        yield
    except InputError as error:
        raise SystemExit(complain(str(error), Exit.BAD_INPUT)) from None


def complain(message: str, code: Exit = Exit.FAILURE) -> Exit:
    say(f"Error: {message}", sys.stderr)
    return code


def say(text: str = "", file: TextIO | None = None) -> None:
    """A reader that has gone, as after `| head`, is no reason to stop the work."""
    file = file or sys.stdout
    try:
        print(printable(text), file=file, flush=True)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), file.fileno())


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]], left: int = 1) -> None:
    """The first `left` columns are text, and the others numbers. No cell is ever cut to fit the screen."""
    from rich import box
    from rich.console import Console
    from rich.table import Table

    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for position, name in enumerate(header):
        table.add_column(printable(name), justify="left" if position < left else "right")
    for row in rows:
        table.add_row(*map(printable, row))
    Console(file=(text := io.StringIO()), markup=False, highlight=False, emoji=False, width=1000).print(table)
    say(text.getvalue().removesuffix("\n"))


def show_metrics(metrics: dict[str, Any]) -> None:
    def figure(value: float | None) -> str:
        return "-" if value is None else f"{value:.3f}"

    if metrics["anomalies"]:
        groups = [(name + " (seen)" * group["seen"], group) for name, group in metrics["groups"].items()]
        rows = [
            [
                name,
                f"{group['anomalies']:,}",
                *(figure(group[key]) for key in ("aupr", "prevalence", "auroc", "recall")),
            ]
            for name, group in [*groups, *[("all", metrics)] * (len(groups) > 1)]
        ]
        print_table(["group", "rows", "AUPR", "chance", "AUROC", "recall"], rows)
    else:
        say("No test row is a labelled anomaly, so there is no AUPR, AUROC or recall.")
    if measured := [key for key in metrics if key.startswith(("accuracy_", "open_space_"))]:
        say(", ".join(f"{key.replace('_', ' ')}: {metrics[key]:.3g}" for key in measured if metrics[key] is not None))
    if metrics.get("unseen_aupr") is not None:
        say(
            f"AUPR on all seen groups: {figure(metrics['seen_aupr'])}. On the others: {figure(metrics['unseen_aupr'])}."
        )
    if metrics.get("protocol") == "published":
        say(f"Protocol: published. F1 at the true number of anomalies: {figure(metrics['f1_at_k'])}.")
        return
    got = "not measured" if metrics["fpr"] is None else f"{metrics['fpr']:.2%}"
    if metrics.get("test_rows_calibrate"):
        got += " on rows that helped to set it (data.test gives a fair figure)"
    say(f"False-alarm rate: asked {metrics['target_fpr']:.2%}, got {got}. Threshold: {metrics['threshold']:.4g}.")
