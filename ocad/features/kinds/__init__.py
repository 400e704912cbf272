"""A message's kind is its text with the variable parts masked, as in `Failed password for <*> from <*> port <*>`.

`shapes.py` masks what is variable by its form, such as a number or a path. `fit.py` learns the slots in which plain
words vary too, such as a name.
"""

from ocad.features.kinds.kinds import MessageKinds

__all__ = ["MessageKinds"]
