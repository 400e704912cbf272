"""The exceptions for a user's mistake and for a signal, and the phrases that messages share."""

import signal
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from typing import Any

from ocad.masking import masked


class InputError(ValueError):
    """A mistake in a file, row or setting. The message says where it is and what to do, in at most three lines."""


def listing(names: Iterable[object], most: int = 8) -> str:
    """`a, b, c and 5 more`."""
    shown = [str(name) for name in names]
    more = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return ", ".join(map(masked, shown[:most])) + more  # a file's first line may have been taken for its names


def suggestion(wrong: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or else all of them."""
    known = list(known)
    close = get_close_matches(wrong, known, n=1, cutoff=0.75)
    return f"Did you mean {close[0]}?" if close else f"Choose from {listing(known, most=20)}."


def quoted(text: str, most: int = 40, column: str = "") -> str:
    """Text from a user's file, masked, shortened and with its control characters spelt out."""
    text = masked(text, column)
    return repr(text if len(text) <= most else text[:most] + "...")


def printable(text: str) -> str:
    """Text from a user's file must not steer the terminal on which it is shown."""
    return "".join(each if each.isprintable() or each == "\n" else repr(each)[1:-1] for each in text)


@contextmanager
def needing_extra(extra: str, subject: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise InputError(f"{subject} needs {error.name}.\nIn ocad's checkout, run: pip install '.[{extra}]'") from None


class Interrupted(SystemExit):
    """A signal asked us to stop. The code is the shell's: 128 and the signal's number."""

    @property
    def reason(self) -> str:
        return f"Stopped by {signal.Signals(int(self.code or 0) - 128).name}."


def stop_on_signals() -> None:
    def stop(number: int, frame: Any) -> None:
        raise Interrupted(128 + number)

    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGINT, stop)
        signal.signal(signal.SIGTERM, stop)
