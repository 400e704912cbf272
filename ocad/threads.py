"""Work on a stream in several threads, in order."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from enum import Enum
from typing import Final, TypeVar

S = TypeVar("S")
T = TypeVar("T")


class Pause(Enum):
    PAUSE = "Live input has been read as far as it is written."


PAUSE: Final = Pause.PAUSE


def without_pauses(stream: Iterable[T | Pause]) -> Iterator[T]:
    return (item for item in stream if item is not PAUSE)


def in_threads(
    work: Callable[[S], T], stream: Iterable[S | Pause], threads: int, start: Callable[[], None] | None = None
) -> Iterator[T | Pause]:
    """All that is under way is finished before a pause is passed on. Without `threads`, the caller's does the work."""
    if not threads:
        yield from (PAUSE if item is PAUSE else work(item) for item in stream)
        return
    pending: deque[Future[T]] = deque()
    with ThreadPoolExecutor(threads, initializer=start) as pool:
        for item in stream:
            if item is PAUSE:
                while pending:
                    yield pending.popleft().result()
                yield PAUSE
                continue
            pending.append(pool.submit(work, item))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
