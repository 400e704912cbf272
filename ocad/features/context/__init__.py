"""The stage that measures each row against its entity's habits and its recent past."""

from ocad.features.context.context import Context, Histories, clock_of

__all__ = ["Context", "Histories", "clock_of"]
