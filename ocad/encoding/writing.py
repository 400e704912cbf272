"""How a column writes its texts: the form that they have, and the spelling of the common ones."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from rapidfuzz.distance import OSA
from rapidfuzz.process import cdist

from ocad.errors import InputError
from ocad.features.times.texts import format_of_texts, times_of_texts
from ocad.tables.roles import ADDRESS_FORM

_LETTER = r"[^\W\d_]"
_TOKENS = ((r"\d", _LETTER), (r"[^\W_]",))
"""The characters whose runs make a form: digits and letters apart, as in a date, or else mixed, as in a hash."""
_USUAL_FORM, _WELL_FORMED, _FIXED_WIDTH = 0.05, 0.9, 0.95  # shares of the cells
_FEW_SHAPES = 20
_FORMED_TEXTS, _LONGEST_FORM = 5_000, 64

_MOST_SPELLINGS, _LEAST_COUNT = 2_000, 5
_MUCH_COMMONER = 8
_COMMONEST_SLIP = 0.04  # of a value's rows. A text that more have is a value of its own
_LONGEST_SPELLING = 256


def usual_form(counts: Mapping[str, int]) -> str:
    """A regular expression that nearly all these texts match, if they are dates, codes or addresses. Prose has none."""
    texts = list(counts)
    sample = Counter({text: counts[text] for text in texts[:: 1 + len(texts) // _FORMED_TEXTS]})
    for form in [*(_form_of_runs(sample, kinds) for kinds in _TOKENS), f"(?i:{ADDRESS_FORM})"]:
        if (
            form
            and sum(count for text, count in sample.items() if has_form(text, form)) > _WELL_FORMED * sample.total()
        ):
            return form
    return ""


def has_form(text: str, form: str) -> bool:
    return bool(re.fullmatch(form, text[: 4 * _LONGEST_FORM]))


def _form_of_runs(counts: Counter[str], kinds: Sequence[str]) -> str:
    """The usual sequences of runs and signs. A run has a width if nearly all texts agree on one."""
    token, total = re.compile("|".join([*(f"({kind}+)" for kind in kinds), "."]), re.S), counts.total()
    widths: dict[tuple[str, ...], Counter[tuple[int, ...]]] = defaultdict(Counter)
    for text, count in counts.items():
        if len(text) <= _LONGEST_FORM and any(map(str.isdigit, text)):
            found = list(token.finditer(text))
            parts = tuple(kinds[each.lastindex - 1] if each.lastindex else re.escape(each[0]) for each in found)
            widths[parts][tuple(len(each[0]) for each in found)] += count
    shapes = sorted((count for each in widths.values() for count in each.values()), reverse=True)
    if sum(shapes[:_FEW_SHAPES]) <= sum(shapes) * _WELL_FORMED:
        return ""
    usual = {parts: each for parts, each in widths.items() if each.total() >= _USUAL_FORM * total}
    return "|".join(
        "".join(part + _repeat(each, place) if part in kinds else part for place, part in enumerate(parts))
        for parts, each in usual.items()
    )


def _repeat(widths: Counter[tuple[int, ...]], place: int) -> str:
    counts: Counter[int] = Counter()
    for each, count in widths.items():
        counts[each[place]] += count
    ((width, count),) = counts.most_common(1)
    return f"{{{width}}}" if count >= _FIXED_WIDTH * counts.total() else "+"


def usual_time_format(texts: Sequence[str]) -> str | None:
    """That which reads nearly all these times, if there is one beyond doubt. It is empty for ISO 8601."""
    sample = texts[:: 1 + len(texts) // _FORMED_TEXTS]
    with suppress(InputError):
        format = format_of_texts(pa.array(sample, pa.string()), "", None) or ""
        if are_times(sample, format).mean() > _WELL_FORMED:
            return format
    return None


def are_times(texts: Sequence[str], format: str) -> np.ndarray:
    """The 30th of February has the form of one, and is none."""
    without_zones = pc.replace_substring_regex(pa.array(texts, pa.string()), r"(\d ?)[A-Z]{3,5}\b", r"\1UTC")
    return np.asarray(times_of_texts(without_zones, format or None, None).is_valid())


class Speller:
    """Of a column's values, the commonest first.

    A text misspells a much commoner value if it is at most half as far from that as the value's rivals are, and has a
    word that no other value has. So `Chicgao` misspells `Chicago`. But `GH7` beside `GH5` and `GH6` is another code,
    and `Harlem South` is another place than `Harlem North`, if anything else is in the `South`. Each further edit makes
    the same slip rarer again, so a `Manhattanville` that recurs is no `Manhattan Valley`.
    """

    def __init__(self, values: Sequence[str], counts: Sequence[int]) -> None:
        self._counts = np.array([count for count in counts[:_MOST_SPELLINGS] if count >= _LEAST_COUNT], int)
        self._values = list(values[: len(self._counts)])

    @cached_property
    def _reaches(self) -> np.ndarray:
        """How many edits each value may have suffered: a third of its letters at most."""
        is_rival = (_MUCH_COMMONER * self._counts > self._counts[:, None]) & ~np.eye(len(self._values), dtype=bool)
        to_rivals = np.where(is_rival, _edits(self._values, self._values), np.inf).min(axis=1)
        return np.asarray(np.minimum(to_rivals / 2, [len(value[:_LONGEST_SPELLING]) / 3 for value in self._values]))

    def meant(self, texts: Sequence[str], counts: np.ndarray | int = 0) -> np.ndarray:
        """The position of the value that each text misspells, or -1. `counts` say how many other rows have the text."""
        if not self._values or not len(texts):
            return np.full(len(texts), -1)
        edits = _edits(texts, self._values)
        by_edits = self._counts * (1 / _MUCH_COMMONER) ** edits.clip(min=1)
        most_slips = np.minimum(by_edits, 1 + _COMMONEST_SLIP * self._counts)
        is_near = (edits <= self._reaches) & (np.reshape(counts, (-1, 1)) <= most_slips)
        nearest = np.where(is_near.any(axis=1), np.where(is_near, edits, np.inf).argmin(axis=1), -1)
        for row in np.flatnonzero(nearest >= 0).tolist():
            if all(self._values_with.get(word, set()) - {texts[row]} for word in _words(texts[row])):
                nearest[row] = -1
        return nearest

    @cached_property
    def _values_with(self) -> dict[str, set[str]]:
        """For each word."""
        values = defaultdict(set)
        for value in self._values:
            for word in _words(value):
                values[word].add(value)
        return values


def _edits(texts: Sequence[str], others: Sequence[str]) -> np.ndarray:
    """Insertions, deletions, substitutions and swaps of neighbours. Another case costs nothing."""
    ours, theirs = ([text[:_LONGEST_SPELLING].casefold() for text in each] for each in (texts, others))
    return cdist(ours, theirs, scorer=OSA.distance, dtype=np.int16)


def _words(text: str) -> list[str]:
    return re.findall(rf"{_LETTER}+", text[:_LONGEST_SPELLING])
