"""Work on a stream in several threads, in order."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")


def in_threads(tasks: Iterable[Callable[[], T] | None], threads: int) -> Iterator[T | None]:
    """Each task's result. None stands for a pause in live input, before which all that is under way is finished."""
    if not threads:
        yield from (task and task() for task in tasks)
        return
    pending: deque[Future[T]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for task in tasks:
            if task:
                pending.append(pool.submit(task))
            while len(pending) > (threads if task else 0):
                yield pending.popleft().result()
            if not task:
                yield None
        while pending:
            yield pending.popleft().result()
