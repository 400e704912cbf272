"""A record's time, as whole microseconds since 1970."""
