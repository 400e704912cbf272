"""Scoring on all cores. A thread for each block of rows keeps them busy, where torch's own wait for each other."""

from collections.abc import Callable, Iterable, Iterator
from functools import cache
from itertools import chain, islice

import numpy as np
import torch
from threadpoolctl import ThreadpoolController

from ocad.threads import in_threads, without_pauses

_MOST_THREADS = 4


def scoring_threads(device: torch.device) -> int:
    """0 if the caller's own thread should do the work."""
    available = torch.get_num_threads()
    return min(available, _MOST_THREADS) if available > 1 and device.type == "cpu" else 0


@cache
def _openmp() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="openmp")


def side_by_side(
    score: Callable[[np.ndarray], np.ndarray], blocks: Iterable[np.ndarray], threads: int
) -> Iterator[np.ndarray]:
    """The scores of each block, in order. The threads share the cores that torch has, and its setting stays."""
    blocks, available = iter(blocks), torch.get_num_threads()
    first = list(islice(blocks, 2 * threads))
    if not threads or len(first) < 2 * threads:  # too few to pay for starting them
        return map(score, chain(first, blocks))

    def take_share() -> None:
        torch.get_num_threads()  # its first call in a thread would undo the limit
        _openmp().limit(limits=available // threads)  # which holds for this thread alone

    return without_pauses(in_threads(score, chain(first, blocks), threads, take_share))
