"""The graded classifier's network, with a module for each source of its evidence."""

from ocad.networks.graded.network import Graded

__all__ = ["Graded"]
