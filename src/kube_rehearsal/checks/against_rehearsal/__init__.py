"""Compares a watched upgrade with its rehearsal, and measures how long things really took.

prediction.py reduces the rehearsal to what a watch keeps of it. Read summary.py next, which fills
`Result.watch`. time_left.py serves the live screen.
"""
