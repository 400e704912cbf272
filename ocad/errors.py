"""The one exception for a user's mistake, and the phrases that its messages share."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class InputError(ValueError):
    """A mistake in a file, row or setting. The message says where it is and what to do, in at most three lines."""


def listing(names: Iterable[object], most: int = 8) -> str:
    """`a, b, c and 5 more`."""
    shown = [str(name) for name in names]
    return ", ".join(shown[:most]) + (f" and {len(shown) - most:,} more" if len(shown) > most else "")


def suggestion(wrong: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or else all of them."""
    known = list(known)
    close = get_close_matches(wrong, known, n=1, cutoff=0.75)
    return f"Did you mean {close[0]}?" if close else f"Choose from {listing(known, most=20)}."


def quoted(text: str, most: int = 40) -> str:
    """Text from a user's file, shortened and with its control characters spelt out."""
    return repr(text if len(text) <= most else text[:most] + "...")


@contextmanager
def needing_extra(extra: str, subject: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise InputError(f"{subject} needs {error.name}.\nIn ocad's checkout, run: pip install '.[{extra}]'") from None
