"""Which categories and kinds of message each entity has had, and how surprising another one is for it."""

from ocad.features.repertoire.repertoire import Novelties, Repertoire, Sightings, followed_columns, keys_of

__all__ = ["Novelties", "Repertoire", "Sightings", "followed_columns", "keys_of"]
