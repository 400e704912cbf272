"""The stage that measures each row against its entity's habits and its recent past."""

from ocad.features.context.context import ContextStage, Histories, clock_of

__all__ = ["ContextStage", "Histories", "clock_of"]
