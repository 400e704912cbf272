"""A watch's input: files that are followed, after any pipes among them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ocad.tables import Chunk, ReadOptions
from ocad.tables.reader import read_live
from ocad.tables.writer import is_stream
from ocad.threads import PAUSE
from ocad.watch.following import Following, Losses


class Feed:
    def __init__(
        self,
        paths: Sequence[Path],
        options: ReadOptions,
        saved: dict[str, Any] | None,
        on_header_only: Callable[[Chunk], object],
    ) -> None:
        piped = max((at + 1 for at, path in enumerate(paths) if is_stream(path)), default=0)
        self._piped = read_live(paths[:piped], options, on_header_only) if piped else None
        self._files = Following(paths[piped:], options, saved) if paths[piped:] else None
        self._on_header_only, self._skipped = on_header_only, options.skipped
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
                self._on_header_only(chunk)
        return [replace(chunk, skipped=None) for chunk in chunks if len(chunk)], is_all

    def _next(self) -> tuple[list[Chunk], bool]:
        if self._piped:
            chunk = next(self._piped, None)
            if chunk is not None:
                return ([], True) if chunk is PAUSE else ([chunk], False)
            self._piped = None
        return self._files.read() if self._files else ([], False)
