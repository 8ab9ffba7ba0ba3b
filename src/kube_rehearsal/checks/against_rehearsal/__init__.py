"""Compares a watched upgrade with its rehearsal, and measures how long things really took.

prediction.py reduces the rehearsal to what a watch keeps of it. Before the upgrade, changes.py says what
differs since. Afterwards summary.py fills `Result.watch` from findings.py, durations.py and timings.py.
time_left.py serves the live screen. One function reads both histories wherever they are compared, so that
the two sides mean the same.
"""
