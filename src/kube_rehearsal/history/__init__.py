"""The append-only record of a rehearsal."""
