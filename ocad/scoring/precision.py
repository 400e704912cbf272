"""Scoring multiplies in full float32, as calibration did, whatever a program has asked of torch for its own work.

With TF32 on a GPU, or bfloat16 on a CPU, scores would move enough to change which rows pass the threshold.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

# Since version 2.9, each back end has a setting of its own beside the common one.
_ONEDNN = getattr(torch.backends.mkldnn, "matmul", None)
_BACK_ENDS = [torch.backends.cuda.matmul, _ONEDNN] if _ONEDNN else []


class _Pin:
    """The setting is the whole process's, so the first thread to come changes it, and the last to go puts it back."""

    def __init__(self) -> None:
        self._lock, self._users = threading.Lock(), 0
        self._restore: Callable[[], None] = lambda: None

    def take(self) -> None:
        with self._lock:
            if not self._users:
                self._restore = _raise_precision()
            self._users += 1

    def release(self) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._restore()


def _raise_precision() -> Callable[[], None]:
    """It returns the way back."""
    own = [each.fp32_precision for each in _BACK_ENDS]
    try:
        common = torch.get_float32_matmul_precision()
    except RuntimeError:  # the back ends' settings contradict it, so it was left alone
        common = "highest"
    torch.set_float32_matmul_precision("highest")

    def restore() -> None:
        torch.set_float32_matmul_precision(common)
        for each, precision in zip(_BACK_ENDS, own, strict=True):
            each.fp32_precision = precision

    return restore


_PIN = _Pin()


@contextmanager
def full_precision() -> Iterator[None]:
    _PIN.take()
    try:
        yield
    finally:
        _PIN.release()
