"""Plain modules and losses."""

from ocad.networks.base import Network

__all__ = ["Network"]
