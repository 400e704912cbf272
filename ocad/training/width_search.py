"""The width search of Zhou et al., Appendix D.2. It looks at validation losses alone."""

import logging
from collections.abc import Callable, Sequence
from copy import copy

from ocad.data import DataModule
from ocad.models import Model
from ocad.training.fitting import fit
from ocad.training.loop import Loop

RUNS = 3
EPOCHS = 7
CONVERGED_LOSS = 1e-3
"""The paper waits for a validation loss of 0, which one odd row in 100,000 would put off for ever."""

log = logging.getLogger(__name__)


def search_width(widths: Sequence[int], build: Callable[..., Model], data: DataModule, loop: Loop) -> int:
    """The smallest width at which each of three runs converges within seven epochs, or else the largest."""
    short = copy(loop)
    short.max_epochs = EPOCHS

    def converges(width: int, run: int) -> bool:
        history = fit(build(width=width), data.with_seed(run), short).history
        return any(epoch["val_loss"] is not None and epoch["val_loss"] <= CONVERGED_LOSS for epoch in history)

    for width in sorted(widths):
        if all(converges(width, run) for run in range(RUNS)):
            return width
    log.warning("No width converged within %d epochs in all %d runs, so the largest is used.", EPOCHS, RUNS)
    return max(widths)
