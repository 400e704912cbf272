"""A stage must know an entity again that is a secret, such as an API key, without holding it."""

from ocad.features.hiding import known_entities, with_hidden_entities
from ocad.features.stage import Stage
from ocad.masking import masked

_SALT = "0" * 16  # fingerprints take in the stage, so each training on the same rows must give the same one


def without_secret_entities(stage: Stage) -> Stage:
    """It makes the same rows."""
    cells = (pair for name in known_entities(stage) for pair in zip(name.split("\0"), stage.keys.entity, strict=False))
    return with_hidden_entities(stage, _SALT) if any(masked(cell, column) != cell for cell, column in cells) else stage
