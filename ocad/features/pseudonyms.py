"""A stage that knows its entities by digests. A stream's state and its rows keep the stream's own names."""

from dataclasses import replace

from ocad.features.context import ContextStage
from ocad.features.digests import digest
from ocad.features.records import Records
from ocad.features.stage import Stage
from ocad.features.windows import Windows
from ocad.masking import masked

_SALT = "0" * 16  # fingerprints take in the stage, so each training on the same rows must give the same one


def known_entities(stage: Stage) -> set[str]:
    inner = stage.without_context()
    with_habits = stage.habits.entities if isinstance(stage, ContextStage) else ()
    return {*with_habits, *(inner.expected if isinstance(inner, Windows) else ())}


def with_hidden_entities(stage: Stage, salt: str) -> Stage:
    """It makes the same rows."""
    if isinstance(stage, ContextStage):
        return replace(stage, inner=_hidden(stage.inner, salt), habits=stage.habits.hidden(salt))
    return _hidden(stage, salt) if isinstance(stage, Windows) else stage


def _hidden(inner: Records | Windows, salt: str) -> Records | Windows:
    if isinstance(inner, Records):
        return inner
    return replace(inner, expected=tuple(sorted(digest(name, salt) for name in inner.expected)))


def without_secret_entities(stage: Stage) -> Stage:
    """It makes the same rows."""
    cells = (pair for name in known_entities(stage) for pair in zip(name.split("\0"), stage.grain.entity, strict=False))
    return with_hidden_entities(stage, _SALT) if any(masked(cell, column) != cell for cell, column in cells) else stage
