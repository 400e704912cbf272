"""Loops in which each row depends on the last, as machine code. numba makes it at their first call, and keeps it."""

import hashlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

from numba import njit

Function = TypeVar("Function", bound=Callable[..., object])

_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    "boundscheck": True,
}  # the arrays may come from a file


def compiled(function: Function) -> Function:
    """numba notices a change only in the function's own file, so the name of what it keeps tells of those it calls."""
    function.__qualname__ += f"_{_digest_of_sources()}"
    try:
        return cast("Function", njit(cache=True, **_OPTIONS)(function))
    except RuntimeError:  # there is no folder that it may write to
        return cast("Function", njit(**_OPTIONS)(function))


@cache
def _digest_of_sources() -> str:
    sources = sorted(Path(__file__).with_name("features").rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:8]
