"""Columns to network inputs and back.

Numeric and binary columns come first, scaled so that the fitting rows span [0, 1]. One one-hot block follows for
each categorical column, and then any marks of gaps.
"""

from ocad.encoding.column import UNSEEN, Column
from ocad.encoding.encoder import Encoded, Encoder

__all__ = ["UNSEEN", "Column", "Encoded", "Encoder"]
