"""A watch's input: files that are followed, after any pipes among them."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ocad.tables import Chunk, ReadOptions
from ocad.tables.reader import read_live
from ocad.tables.writer import is_stream
from ocad.threads import PAUSE
from ocad.watch.inputs import Watched
from ocad.watch.parser import Reading
from ocad.watch.rotation import Losses, RotatingLog

_EXAMPLE_ROWS = 100


class Feed:
    """`match` refuses records whose columns do not fit the detector."""

    def __init__(
        self, inputs: Watched, options: ReadOptions, saved: dict[str, Any] | None, match: Callable[[Chunk], object]
    ) -> None:
        paths, reading = [*inputs.earlier, inputs.log], Reading(options, match, inputs.is_followed)
        piped = max((at + 1 for at, path in enumerate(paths) if is_stream(path)), default=0)
        self._piped = read_live(paths[:piped], options, match) if piped else None
        self._files = RotatingLog(replace(inputs, earlier=paths[piped:-1]), reading, saved) if paths[piped:] else None
        self._match, self._skipped = match, options.skipped
        self._latest: list[Chunk] = []
        if saved and self._skipped:
            self._skipped.count, self._skipped.named = saved["skipped"][0], list(saved["skipped"][1])

    @property
    def has_ended(self) -> bool:
        return not self._piped and not self._files

    @property
    def reads_files(self) -> bool:
        return not self._piped

    @property
    def losses(self) -> Losses:
        return self._files.losses if self._files else Losses()

    def unfinished(self) -> list[str]:
        return self._files.unfinished() if self._files else []

    def examples(self) -> list[Chunk]:
        """Some records that it has given, in this run or an earlier one."""
        return self._latest or (self._files.first_records() if self._files else [])

    def saved(self) -> dict[str, Any]:
        skipped = (self._skipped.count, list(self._skipped.named)) if self._skipped else (0, [])
        return (self._files.saved() if self._files else {}) | {"skipped": skipped}

    def close(self) -> None:
        if self._files:
            self._files.close()

    def read(self) -> tuple[list[Chunk], bool]:
        """The next records, and whether all that has been written has now been read."""
        chunks, is_all = self._next()
        for chunk in chunks:
            if not len(chunk) and chunk.unit == "line" and not chunk.sparse:
                self._match(chunk)
        records = [replace(chunk, skipped=None) for chunk in chunks if len(chunk)]
        self._latest = [records[-1][-_EXAMPLE_ROWS:]] if records else self._latest
        return records, is_all

    def _next(self) -> tuple[list[Chunk], bool]:
        if self._piped:
            chunk = next(self._piped, None)
            if chunk is not None:
                return ([], True) if chunk is PAUSE else ([chunk], False)
            self._piped = None
        return self._files.read() if self._files else ([], False)
