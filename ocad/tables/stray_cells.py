"""The cells that are no numbers in a table's columns of numbers, and one message for all of them."""

from collections.abc import Collection

import numpy as np

from ocad.errors import InputError, listing, quoted
from ocad.masking import masked
from ocad.tables.chunk import Chunk
from ocad.tables.damage import BadCellsError

_MOST_WORDS = 5


class StrayCells:
    """`section` is None where there are no keys to pass. The `forced` columns cannot become categories."""

    def __init__(self, section: str | None, forced: Collection[str]) -> None:
        self._section, self._forced = section, forced
        self.errors: dict[str, BadCellsError] = {}
        self._firsts: dict[str, str] = {}
        self._words: dict[str, None] = {}

    def numbers(self, chunk: Chunk, name: str, unit: str) -> np.ndarray:
        try:
            return chunk.numbers(name, advice="", unit=unit)
        except BadCellsError as error:
            cells = chunk.text(name).take(error.rows).unique()[: _MOST_WORDS + 1].to_pylist()
            self.errors.setdefault(name, error)
            place = f"{chunk.unit} {chunk.lines[error.rows[0]]}"
            self._firsts.setdefault(name, f"{name} ({quoted(cells[0], 20, name)}, {place})")
            if len(self._words) <= _MOST_WORDS:
                self._words |= dict.fromkeys(masked(cell.strip(), name) for cell in cells)
            return np.empty(0)

    def error(self) -> InputError:
        fault, _, own_advice = str(next(iter(self.errors.values()))).partition("\n")
        if others := list(self._firsts.values())[1:]:
            fault += f" {len(others)} more column(s) have such cells: {listing(others, most=4)}."
        if own_advice:
            return InputError(f"{fault}\n{own_advice}")
        if self._section is None:
            return InputError(f"{fault}\nCorrect such cells or leave them empty.")
        key, free = self._section, [name for name in self.errors if name not in self._forced]
        as_text = f" To use them as they are, pass {key}categorical=[{','.join(map(repr, free))}]." if free else ""
        words = ",".join(map(repr, self._words)) if len(self._words) <= _MOST_WORDS else "..."
        return InputError(
            f"{fault}\nCorrect such cells, or leave their rows out with {key}bad_rows=skip.{as_text}\n"
            f"If they stand for missing values, pass {key}gap_words=[{words[:200]}]."
        )
