"""Scoring as a service: a log is followed through rotations and restarts, and each record is scored once."""
