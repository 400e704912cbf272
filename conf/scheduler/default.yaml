# The model's own, if it has one.
