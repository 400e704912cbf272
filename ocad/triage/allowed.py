"""`allow=FILE`: entities and values that are known, and raise no alert."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from ocad.errors import InputError, listing, quoted
from ocad.masking import is_secret
from ocad.scoring.scored import Scored
from ocad.tables import Chunk
from ocad.tables.names import find_columns, match_names
from ocad.threads import PAUSE, Pause
from ocad.triage.rules import Values, conditions, rule_lines

log = logging.getLogger(__name__)


class Allowed:
    """A row is covered if it meets all conditions of any rule.

    Args:
        entities: The columns in which a value without a column is looked for.
        has_windows: Then a rule about any other column is about records, which are left out before they are counted.
    """

    def __init__(self, path: Path, entities: Sequence[str], has_windows: bool) -> None:
        self._path, self._entities, self._unmatched = path, entities, rule_lines(path)
        self.silenced_records = 0
        rules, single = [], dict[str | None, Values]()  # rules of one condition share it, however many they are
        for line, text in self._unmatched.items():
            place = f"{path}, line {line}"
            parts = list(conditions(text, place))
            rule = [Values(column) for column, _ in parts]
            if len(rule) > 1:
                rules.append(rule)
            else:
                rule = [single.setdefault(rule[0].column, rule[0])]
            for values, (column, value) in zip(rule, parts, strict=True):
                if column is None and not entities:
                    raise InputError(f"{place} names no column, and the rows have no entity. Write COLUMN=VALUE.")
                values.add(value, line, place)
        self._of_rows: list[list[Values]] = []
        self._of_records: list[list[Values]] = []
        for rule in [*rules, *([values] for values in single.values())]:
            is_of_entity = all(not each.column or match_names([each.column], entities) for each in rule)
            (self._of_records if has_windows and not is_of_entity else self._of_rows).append(rule)

    def silence(self, scored: Scored) -> Scored:
        """A covered row is `silenced`, and no anomaly."""
        is_covered = self._covers(scored.input, self._of_rows) if scored.input else np.zeros(0, bool)
        flags = np.where(is_covered, 0, scored["anomaly"])
        return scored.with_columns({"anomaly": flags.astype(np.int8), "silenced": is_covered.astype(np.int8)})

    def marked(self, chunks: Iterable[Chunk | Pause]) -> Iterator[Chunk | Pause]:
        """For the windows, which leave the covered records out."""
        for chunk in chunks:
            if chunk is not PAUSE and (is_covered := self._covers(chunk, self._of_records)).any():
                self.silenced_records += int(is_covered.sum())
                chunk = chunk.with_facts(is_allowed=pa.array(is_covered))
            yield chunk

    def remarks(self) -> list[str]:
        entity = next(filter(is_secret, self._entities), "")  # of which a rule may be a bare value
        rules = [f"{quoted(text, column=entity)} (line {line})" for line, text in self._unmatched.items()]
        return [f"Nothing matched these rules of {self._path}: {listing(rules)}."] if rules else []

    def _covers(self, chunk: Chunk, rules: Sequence[Sequence[Values]]) -> np.ndarray:
        is_covered = np.zeros(len(chunk), bool)
        for rule in rules:
            masks, lines = zip(*(self._meets(chunk, values) for values in rule), strict=True)
            is_met = np.all(masks, axis=0)
            is_covered |= is_met
            if is_met.any():
                for line in lines[0]:
                    self._unmatched.pop(line, None)
        return is_covered

    def _meets(self, chunk: Chunk, values: Values) -> tuple[np.ndarray, set[int]]:
        """Which rows have one of the values, and the lines that name those."""
        wanted = [values.column] if values.column else self._entities
        if values.column and not chunk.sparse:
            find_columns("allow", wanted, chunk.names, chunk.source)
        elif values.column and not match_names(wanted, [*chunk.names, *chunk.optional]):
            log.warning("allow: %s does not start with a key %s. Is it spelt so?", chunk.source, values.column)
        is_met, lines = np.zeros(len(chunk), bool), set[int]()
        for column in match_names(wanted, chunk.names).values():
            for form in [chunk, chunk.without_secrets([column])] if values.has_masks else [chunk]:
                positions, names = form.categories(column)
                lines_by_name = [values.lines_with(name) for name in names]
                is_met |= np.array([bool(each) for each in lines_by_name])[positions]
                lines.update(*lines_by_name)
        return is_met, lines
