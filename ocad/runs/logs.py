"""A run's `train.log`."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ocad.access import Limit, create, narrow, noted
from ocad.errors import printable


class _Printable(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return printable(super().format(record))


class _Log(logging.FileHandler):
    limits: frozenset[Limit] = frozenset()

    def emit(self, record: logging.LogRecord) -> None:
        """A message may quote a cell of a file that was opened after the log."""
        if (limits := noted()) != self.limits:
            self.limits = limits
            narrow(Path(self.baseFilename))
        super().emit(record)


@contextmanager
def logging_to(path: Path) -> Iterator[None]:
    """Our messages, Lightning's and Python's warnings all go to the log. The warnings go nowhere else."""
    create(path)
    file = _Log(path, encoding="utf-8")
    file.setFormatter(_Printable("%(asctime)s %(levelname)s %(message)s"))
    ours, warnings, lightning = map(logging.getLogger, ("ocad", "py.warnings", "lightning.pytorch"))
    earlier = [(each, each.handlers, each.level, each.propagate) for each in (ours, warnings, lightning)]
    # A command has a handler that shows our warnings. A caller in Python gets the one that prints them plainly.
    shown = ours.handlers or [handler for handler in [logging.lastResort] if handler]
    ours.handlers, warnings.handlers, lightning.handlers = [*shown, file], [file], [*lightning.handlers, file]
    ours.propagate = warnings.propagate = False
    ours.setLevel(logging.INFO)
    logging.captureWarnings(True)
    try:
        yield
    finally:
        logging.captureWarnings(False)
        for logger, handlers, level, propagate in earlier:
            logger.handlers, logger.propagate = handlers, propagate
            logger.setLevel(level)
        file.close()
