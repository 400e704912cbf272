"""The stage that measures each row against its entity's habits and its recent past."""

from ocad.features.context.context import BAND, Context, Histories, clock_of

__all__ = ["BAND", "Context", "Histories", "clock_of"]
