"""The types and pure functions that every other package shares. Nothing here does I/O.

cluster.py describes what goes into a rehearsal, events.py what it records, and result.py what comes out.
outcomes.py has the one table of findings, open questions and warnings.
"""
