"""Plain modules and losses. Importing this package makes every built-in network known to detector files."""

from ocad.networks import cells, graded, hypersphere, perceptron, separators
from ocad.networks.base import Network

__all__ = ["Network", "cells", "graded", "hypersphere", "perceptron", "separators"]
