# The model's own.
