"""Stages from a file's records to a detector's rows. Each is a frozen set of settings, which the detector stores."""
