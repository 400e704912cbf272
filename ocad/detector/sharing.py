"""A copy of a detector that says neither where it was trained nor on whom."""

import logging
import re
from collections.abc import Collection, Iterable
from dataclasses import replace

from ocad.detector.detector import Detector
from ocad.encoding import Column
from ocad.errors import listing
from ocad.features.context import ContextStage
from ocad.features.digests import digest, is_digest, new_salt
from ocad.features.feature import Kind
from ocad.features.pseudonyms import known_entities, with_hidden_entities
from ocad.features.windows import Windows
from ocad.features.windows.summaries import ColumnSummary
from ocad.scoring.fingerprints import Fingerprints
from ocad.tables import Role
from ocad.tables.cells import category_name, is_gap, meaning
from ocad.tables.names import words
from ocad.tables.roles import role_by_name

_ADDRESSES = (
    r"(?<![a-z]/)\d{1,3}(?:\.\d{1,3}){3}",  # but no version, as in Chrome/120.0.0.0
    r"(?:[0-9a-f]{1,4}:){7}[0-9a-f]{1,4}|[0-9a-f:]*[0-9a-f]::[0-9a-f:]*|::[0-9a-f][0-9a-f:]*",
    r"(?:[0-9a-f]{2}[:-]){5}[0-9a-f]{2}",
    r"[^@\s]+@[^@\s]+\.[a-z]+",
)
_OF_ENTITIES = {"host", "hostname", "computer", "machine", "server", "workstation", "user", "username", "peer"}
_SHORT_NAME = re.compile(r"(?:.*\\)?([^.@$]*)")  # of web1.corp.example, ann@corp.example, CORP\ann and WEB1$

log = logging.getLogger(__name__)


def for_sharing(detector: Detector) -> Detector:
    """It scores alike, and its rows have the same fingerprints. `ocad-evaluate` can no longer find its test rows."""
    names, encoder = _Names(detector), detector.encoder
    stage, renamed = with_hidden_entities(detector.stage, names.salt), dict[str, str]()
    if isinstance(windows := stage.without_context(), Windows):
        summaries = tuple(map(names.hidden_summary, windows.summaries))
        for plain, hidden in zip(windows.summaries, summaries, strict=True):
            renamed |= {old.name: new.name for old, new in zip(plain.features, hidden.features, strict=True)}
        windows = replace(windows, summaries=summaries, fingerprint_prefix=Fingerprints(detector.stage, encoder).prefix)
        stage = replace(stage, inner=windows) if isinstance(stage, ContextStage) else windows
    columns = tuple(
        replace(names.hidden_column(each), name=renamed.get(each.name, each.name)) for each in encoder.columns
    )
    roles = {renamed.get(name, name): role for name, role in encoder.roles.items()}
    remembered = [encoder.remembered.pattern or "", *encoder.remembered.gap_words]
    if left := [text for text in (*detector.reader.layout, *remembered) if names.is_named_in(text)]:
        log.warning("The copy needs %s to read its input, and so still names an entity.", listing(left, most=3))
    origin = replace(detector.origin, data="", settings={}, test_rows=None)
    return replace(detector, stage=stage, encoder=replace(encoder, columns=columns, roles=roles), origin=origin)


def _is_word(category: str) -> bool:
    """A number says nothing of who it is, if anyone, and has more spellings than one digest could stand for."""
    try:
        float(meaning(category))
    except ValueError:
        return not (is_gap(category) or is_digest(category))
    return False


def _holds_names(column: str) -> bool:
    last = [word for word in words(column) if word != "name"][-1:]
    return not _OF_ENTITIES.isdisjoint(last) or role_by_name(column) is Role.ADDRESS


def _stored_names(detector: Detector) -> set[str]:
    """Those of the entities, and of the columns that say who, each in its short form too."""
    categories = {column.name: column.categories for column in detector.encoder.columns}
    if isinstance(windows := detector.stage.without_context(), Windows):
        categories |= {summary.column: summary.usual for summary in windows.summaries}
    names = {category_name(part) for name in known_entities(detector.stage) for part in name.split("\0")}
    names.update(*(each for column, each in categories.items() if _holds_names(column)))
    short = {found[1] for name in filter(_is_word, names) if (found := _SHORT_NAME.match(name))}
    return set(filter(_is_word, names | short))


class _Names:
    """An entity is in other columns too, as another's peer. So are those that never had enough rows to be known."""

    def __init__(self, detector: Detector) -> None:
        self.salt = new_salt()
        self._may_be_any_word = bool(detector.stage.grain.entity) and not known_entities(detector.stage)
        of_messages = {name for name, each in detector.stage.features.items() if each.kind is Kind.MESSAGE}
        self._hidden_whole = of_messages | detector.encoder.keys
        forms = [*map(re.escape, sorted(_stored_names(detector), key=len, reverse=True)), *_ADDRESSES]
        self._name = re.compile(rf"(?<![^\W_])(?:{'|'.join(forms)})(?![^\W_])", re.I)

    def is_named_in(self, text: str) -> bool:
        return bool(self._name.search(text))

    def hidden_summary(self, summary: ColumnSummary) -> ColumnSummary:
        digests = self._digests(summary.column, summary.usual)
        return replace(summary, common=_through(digests, summary.common), usual=_through(digests, summary.usual))

    def hidden_column(self, column: Column) -> Column:
        digests = self._digests(column.name, column.categories)
        spellings = tuple(
            (digest(category_name(text), self.salt), digests[category]) if category in digests else (text, category)
            for text, category in column.spellings
        )
        return replace(column, categories=_through(digests, column.categories), spellings=spellings)

    def _digests(self, column: str, categories: Collection[str]) -> dict[str, str]:
        """For all words of a column of names, and in any other for those that have a name in them."""
        texts = list(filter(_is_word, categories))
        may_be_any = self._may_be_any_word or column in self._hidden_whole
        is_of_names = may_be_any or _holds_names(column) or any(map(self._name.fullmatch, texts))
        return {text: digest(text, self.salt) for text in texts if is_of_names or self.is_named_in(text)}


def _through(digests: dict[str, str], categories: Iterable[str]) -> tuple[str, ...]:
    return tuple(digests.get(category, category) for category in categories)
