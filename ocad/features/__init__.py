"""Stages from raw records to rows. Each is a small record, which a detector stores to treat new input alike."""
