"""Holds the types and pure functions that the other packages share. Nothing here does I/O.

cluster.py describes what goes into a rehearsal, events.py what it records, and result.py what comes out.
outcomes.py lists the kinds of finding, open question and warning.
"""
